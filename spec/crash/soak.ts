// Runs the crash model for as long as asked: npm run soak -- --crashes 100000

import { randomInt } from "node:crypto";
import { Command, InvalidArgumentError } from "commander";
import { search } from "./simulation.js";

const HISTORIES_PER_SEED = 100;
const DEFAULT_SECONDS = 60;

function wholeNumber(text: string) {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError("Give a whole number.");
  return Number(text);
}

const options = new Command("npm run soak --")
  .description("Crash the store on a simulated disk, over random histories, until a limit is reached.")
  .option(
    "--seconds <count>",
    `stop after this long (default: ${DEFAULT_SECONDS}, unless --crashes is given)`,
    wholeNumber,
  )
  .option("--crashes <count>", "stop after this many crashes", wholeNumber)
  .option("--seed <number>", "the first seed; later ones count up from it (default: random)", wholeNumber)
  .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : 2))
  .parse()
  .opts();

const { crashes: crashLimit = Infinity, seconds = options.crashes === undefined ? DEFAULT_SECONDS : Infinity } =
  options;
const elapsed = () => Math.round(performance.now() / 1000);
let seed = options.seed ?? randomInt(2 ** 29);
const totals = { histories: 0, crashes: 0, takeovers: 0, backups: 0, restores: 0 };
let undecided = 0;
const onUndecided = () => void undecided++;
try {
  do {
    process.stdout.write(`seed ${seed}: `);
    const done = await search({ seed, runs: HISTORIES_PER_SEED, onUndecided });
    for (const name of Object.keys(totals)) totals[name] += done[name];
    seed++;
    console.log(`${totals.crashes} crashes so far`);
  } while (totals.crashes < crashLimit && elapsed() < seconds);
  const { crashes, takeovers, backups, restores, histories } = totals;
  console.log(
    `${crashes} crashes, ${takeovers} takeovers, ${backups} backups and ${restores} restores in ${histories} histories and ${elapsed()} s: nothing lost.`,
  );
  if (undecided > 0) console.log(`${undecided} more histories had too many possible outcomes to judge.`);
} catch (error) {
  console.error(`\n${(error as Error).message}\nTo run it again: npm run soak -- --seed ${seed} --seconds 0`);
  process.exitCode = 1;
}
