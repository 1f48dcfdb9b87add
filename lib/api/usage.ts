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
  /** The size at which a block closes. */
  blockSize: number;
  /** The setting in force, whether the stream's or the store's. */
  compression: StreamCompression;
  blocks: BlockUsage[];
}

/** A whole store. Its sizes include its own few files. */
export interface StoreUsage extends Sizes {
  streams: StreamUsage[];
  unopened: UnopenedStream[];
  /** Allocated outside every stream to temporary files and files that are not ours. */
  leftoverBytes: number;
  /** The ten largest of those. */
  leftovers: Leftover[];
}
