// Rewords the library's errors, which name its options and methods, so that they name the commands and their flags.

import { SETTING_FLAGS } from "./commands/settings.js";

/** The library's options that are not settings of a stream, each with the flag that stands for it. */
const OTHER_FLAGS: [option: string, flag: string][] = [
  ["beforeSeq", "--before-seq"],
  ["olderThan", "--older-than"],
  ["ifRevision", "--if-revision"],
  ["ttlMs", "--ttl"],
];

/** Ways out that only a program can take, each with what an operator can do instead. */
const PHRASES: [library: string | RegExp, commands: string][] = [
  [
    "Close it there, pass shared: true to every opener, or open it with readOnly: true.",
    "Stop that program, or have it open the store as shared. Commands that only read work beside it.",
  ],
  ["read with onDamage", "give --skip-damage to cat or export"],
  ["Open it without a secret and call encrypt(), or run", "Leave out --key-file and BLKSTORE_PASSPHRASE, or run"],
  ["Check the path, or open it so that it may be created.", "Check the path."],
  [", or open with readOnly: true", ""],
  [", or raise lockWaitMs", ", then try again"],
  ["{ all: true }", "--all"],
  ['set discard: "old"', "set --discard old"],
  ["(with erase, ", "(with --erase, "],
  ["Call reset with no argument", "Leave out --deliver, --from and --since"],
  ['watch again without "from"', "watch again without --from"],
  // The application sets the cap on the whole store, and --max-disk-bytes is the cap on one stream.
  [/(?<=store's |store past its )maxDiskBytes|(?<=^A )maxDiskBytes(?= of \d+ is too small)/g, "disk budget"],
  [/(?<=^Invalid )compression(?:Level)?(?= in cold)/g, "cold.$&"],
  [/(?<=^Invalid )(subjects|compression|retention|discard)(?= in the stream's config)/g, "--$1"],
  [/(?<=^Invalid \S+) in (?:the stream's config|the options of \w+|compaction|cold)(?=:)/g, ""],
  [/(?<=^Invalid .*), or null(?=, not )| or null(?=, not )/g, ""],
];

// An option that is a plain word, such as "subjects", cannot be told from prose.
const FLAGS = new Map([...SETTING_FLAGS, ...OTHER_FLAGS].filter(([option]) => /[A-Z.]/.test(option)));
const SETTINGS = new Set(SETTING_FLAGS.map(([, flag]) => flag));
/** Quoted text is the user's own, and so is a word within a path. Both stay as they are. */
const QUOTED_OR_WORD = /"[^"]*"|(?<=^|\s)[a-z]+(?:\.?[a-zA-Z]+)(?=[.,:]?(?:\s|$))/g;

/** `ownFlags` are those of the command that failed. */
export function inCommandTerms(message: string, ownFlags: readonly (string | undefined)[]): string {
  const reworded = PHRASES.reduce((text, [library, commands]) => text.replaceAll(library, commands), message);
  let namesSetting = false;
  const text = reworded.replace(QUOTED_OR_WORD, (word) => {
    const flag = FLAGS.get(word);
    if (flag === undefined) return word;
    namesSetting ||= SETTINGS.has(flag) && !ownFlags.includes(flag);
    return flag;
  });
  return namesSetting ? `${text} "blkstore config" changes a stream's settings.` : text;
}
