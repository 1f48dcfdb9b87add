// A stream's settings as options of `config` and `create`, and as text.
import { Option } from "commander";
import type { ColdConfig, CompactionConfig, StreamConfig } from "../../../lib/index.js";
import { UsageError } from "../failure.js";
import { printable } from "../internal.js";
import { paint } from "../terminal/layout.js";
import * as units from "../units.js";

/** How one kind of value is typed and shown. */
interface Kind {
  placeholder: string;
  parse(text: string): unknown;
  format(value: never): string;
}

const size: Kind = { placeholder: "size", parse: units.parseSize, format: units.formatSize };
const time: Kind = { placeholder: "time", parse: units.parseDuration, format: units.formatDuration };
const count: Kind = { placeholder: "n", parse: units.parseCount, format: units.formatCount };
const share: Kind = { placeholder: "share", parse: units.parseRatio, format: units.formatPercent };
const word: Kind = { placeholder: "name", parse: (text) => text.toLowerCase(), format: String };
const list: Kind = { placeholder: "filters", parse: units.parseList, format: (all: string[]) => all.join(",") };

type Setting<Config> = [field: keyof Config, flag: string, kind: Kind, byDefault: string, meaning: string];

const NO_LIMIT = "no limit";

const SETTINGS: Setting<StreamConfig>[] = [
  ["subjects", "subjects", list, "any", "the subjects that it takes, with commas between"],
  ["compression", "compression", word, "the store's", "s2, snappy, lz4, zstd, gzip, fields, none or producer"],
  [
    "compressionLevel",
    "compression-level",
    count,
    "the codec's",
    "s2: 1 or 2; zstd: 1 to 22; gzip: 1 to 9; fields: 1 to 11",
  ],
  ["blockSize", "block-size", size, "up to 8 MiB", "the size at which a block is sealed"],
  ["maxBlockAgeMs", "max-block-age", time, NO_LIMIT, "seals a block that has gone quiet"],
  ["retention", "retention", word, "limits", "limits, interest or workqueue"],
  ["maxMessages", "max-messages", count, NO_LIMIT, "the most messages to keep"],
  ["maxBytes", "max-bytes", size, NO_LIMIT, "the largest logical size"],
  ["maxDiskBytes", "max-disk-bytes", size, NO_LIMIT, "the largest size on disk"],
  ["maxAgeMs", "max-age", time, NO_LIMIT, "how long to keep a message"],
  ["expiryMarkerTtlMs", "expiry-marker-ttl", time, "no markers", "how long a tombstone marks an expired subject"],
  ["maxMessagesPerSubject", "max-messages-per-subject", count, NO_LIMIT, "the most to keep on one subject"],
  ["maxMessageSize", "max-message-size", size, "8 MiB", "the largest message that it takes"],
  ["discard", "discard", word, "old; new for a workqueue", "what gives way at a limit: old or new"],
  ["duplicateWindowMs", "duplicate-window", time, "2m", "how long a message's id is remembered"],
];

const COMPACTION_SETTINGS: Setting<CompactionConfig>[] = [
  ["minLagMs", "min-lag", time, "0s", "compaction leaves younger messages alone"],
  ["maxLagMs", "max-lag", time, NO_LIMIT, "a message this old forces compaction"],
  ["tombstoneRetentionMs", "tombstone-retention", time, "1d", "how long compaction keeps a tombstone"],
  ["minDirtyRatio", "min-dirty-ratio", share, "50%", "the uncompacted share that starts compaction"],
];

const COLD_SETTINGS: Setting<ColdConfig>[] = [
  ["afterMs", "cold-after", time, "never", "compresses blocks again once they are this old"],
  ["compression", "cold-compression", word, "fields", "the codec of cold blocks"],
  ["compressionLevel", "cold-compression-level", count, "the codec's", "the level of cold blocks"],
];

/** Each field of a config, as the library's errors name it, with its flag. */
export const SETTING_FLAGS: [field: string, flag: string][] = [
  ...[...SETTINGS, ...COMPACTION_SETTINGS].map(([field, flag]): [string, string] => [field, `--${flag}`]),
  ...COLD_SETTINGS.map(([field, flag]): [string, string] => [
    field === "afterMs" ? field : `cold.${field}`,
    `--${flag}`,
  ]),
];

/** Commander takes null for no value, so a return to the default travels as this. */
const DEFAULT = Symbol("default");

export function settingOptions(): Option[] {
  const optionFor = ([, flag, kind, , meaning]:
    | Setting<StreamConfig>
    | Setting<CompactionConfig>
    | Setting<ColdConfig>): Option => {
    const reset = kind === word ? /^default$/i : /^(default|none|unlimited)$/i;
    return new Option(`--${flag} <${kind.placeholder}>`, meaning).argParser((text) =>
      reset.test(text) ? DEFAULT : kind.parse(text),
    );
  };
  const compaction = new Option("--compaction <state>", "keep only the newest message of each subject and key");
  return [
    ...SETTINGS.map(optionFor),
    compaction.choices(["on", "off"]),
    ...COMPACTION_SETTINGS.map(optionFor),
    ...COLD_SETTINGS.map(optionFor),
  ];
}

/** The update that the options ask for. */
export function changesFrom(options: Record<string, unknown>, current: StreamConfig): StreamConfig {
  const changes: StreamConfig = given(SETTINGS, options);
  const tuning = Object.entries(given(COMPACTION_SETTINGS, options));
  const isOn = options.compaction ? options.compaction === "on" : Boolean(current.compaction);
  if (tuning.length > 0 && !isOn) throw new UsageError("Those settings are for compaction: add --compaction on.");
  if (options.compaction === "off") changes.compaction = null;
  else if (options.compaction || tuning.length > 0) {
    const merged = Object.entries({ ...current.compaction, ...Object.fromEntries(tuning) });
    changes.compaction = Object.fromEntries(merged.filter(([, value]) => value !== null));
  }
  const cold = given(COLD_SETTINGS, options);
  if (Object.keys(cold).length > 0) changes.cold = coldFrom(cold, current.cold);
  return changes;
}

function coldFrom(changes: Partial<ColdConfig>, current: StreamConfig["cold"]): ColdConfig | null {
  // A level belongs to its codec's scale.
  const level = changes.compression === undefined ? current?.compressionLevel : undefined;
  const { afterMs, compression, compressionLevel } = { ...current, compressionLevel: level, ...changes };
  if (afterMs === undefined) throw new UsageError("Those settings are for cold blocks: add --cold-after.");
  if (afterMs === null && (changes.compression ?? changes.compressionLevel ?? null) !== null)
    throw new UsageError("Those settings are for cold blocks, which this --cold-after turns off.");
  if (afterMs === null) return null;
  return { afterMs, compression: compression ?? undefined, compressionLevel: compressionLevel ?? undefined };
}

/** Whether the options change any setting. */
export function hasChanges(options: Record<string, unknown>): boolean {
  return settingOptions().some((option) => options[option.attributeName()] !== undefined);
}

/** The name and value of each setting that has been set, and of the others too if `withDefaults`. */
export function settingRows(config: StreamConfig, withDefaults: boolean): string[][] {
  const row = (flag: string, shown: string | undefined, byDefault: string): string[][] => {
    if (shown !== undefined) return [[flag, printable(shown)]];
    return withDefaults ? [[flag, paint("dim", `${byDefault} (default)`)]] : [];
  };
  const rows = <Config>(settings: Setting<Config>[], values: Config): string[][] =>
    settings.flatMap(([field, flag, kind, byDefault]) =>
      row(flag, values[field] == null ? undefined : kind.format(values[field] as never), byDefault),
    );
  return [
    ...rows(SETTINGS, config),
    ...(config.cold ? rows(COLD_SETTINGS, config.cold) : row("cold-after", undefined, "never")),
    ...row("compaction", config.compaction ? "on" : undefined, "off"),
    ...(config.compaction ? rows(COMPACTION_SETTINGS, config.compaction) : []),
  ];
}

function given<Config>(settings: Setting<Config>[], options: Record<string, unknown>): Partial<Config> {
  const entries = settings.flatMap(([field, flag]) => {
    const value = options[new Option(`--${flag}`).attributeName()];
    return value === undefined ? [] : [[field, value === DEFAULT ? null : value]];
  });
  return Object.fromEntries(entries);
}
