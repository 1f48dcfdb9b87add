import type { StreamCompression } from "./config.js";

/** Three answers to "how big is it?". */
export interface Sizes {
  /** Live messages, as JetStream counts them. */
  logicalBytes: number;
  /** The sum of file lengths. */
  fileBytes: number;
  /** Allocated space, folders included: equals `du -sB1`. */
  diskBytes: number;
}

/** One block file. */
export interface BlockUsage extends Sizes {
  index: number;
  sealed: boolean;
  /** The codecs of its chunks or frames; `"none"` for those stored raw. */
  codecs: string[];
  encrypted: boolean;
  messages: number;
  /** Whether `recompress()` would rewrite it. */
  outdated: boolean;
  /** The version of the file's format. It is 0 if the file is nats-server's, or its header cannot be read. */
  format: number;
  /** Whether it has the stream's `cold` compression. */
  cold: boolean;
  /** The part of the file that is its index of subjects and keys. */
  indexBytes: number;
  /** The zeros that lie ahead of the last append, to make syncs quicker. Only the active block has any. */
  zeroedBytes: number;
}

/** A file or folder that the store has no use for. */
export interface Leftover {
  /** From the folder of the stream or the store that lists it. */
  path: string;
  diskBytes: number;
}

/** A stream that could not be opened, of which only the size is known. */
export interface UnopenedStream {
  name: string;
  reason: string;
  diskBytes: number;
}

/** Options of a stream's `usage`. */
export interface UsageOptions {
  /** Also adds up the messages by the first so many tokens of their subjects, which takes a scan of the stream. */
  subjectDepth?: number | undefined;
}

/** The live messages of one subject, or of a prefix such as `orders.>`. */
export interface SubjectUsage {
  subject: string;
  messages: number;
  logicalBytes: number;
  /** Messages are compressed together, so each is given a share of its block in proportion to its logical size. */
  estimatedDiskBytes: number;
}

/** One stream. */
export interface StreamUsage extends Sizes {
  name: string;
  messages: number;
  /** An estimate of what `reclaim()` would give back. It is part of the blocks' `diskBytes`. */
  reclaimableBytes: number;
  /** Allocated to folders, settings, the checkpoint and consumers. */
  metadataBytes: number;
  /** Allocated to temporary files, trimmed tails and files that are not ours. */
  leftoverBytes: number;
  /** The ten largest of those. */
  leftovers: Leftover[];
  /** The totals of the blocks' indexes and zeros, and what the cold blocks take. All are part of the blocks' `diskBytes`. */
  indexBytes: number;
  zeroedBytes: number;
  coldBytes: number;
  /** The stream's own cap, if it has one. */
  maxDiskBytes?: number;
  /** The size at which a block closes. */
  blockSize: number;
  /** The setting in force, whether the stream's or the store's. */
  compression: StreamCompression;
  blocks: BlockUsage[];
  /** With `subjectDepth`, the largest first. */
  subjects?: SubjectUsage[];
}

/** A whole store. Its sizes include its own few files. */
export interface StoreUsage extends Sizes {
  streams: StreamUsage[];
  unopened: UnopenedStream[];
  /** The budget that the store was last opened to write with, if any. */
  maxDiskBytes?: number;
  /** Allocated outside every stream to temporary files and files that are not ours. */
  leftoverBytes: number;
  /** The ten largest of those. */
  leftovers: Leftover[];
}
