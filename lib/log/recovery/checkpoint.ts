// The bytes of the checkpoint: the catalog and the control state, saved so that an opening need not read blocks.

import { isNativeError } from "node:util/types";
import { readSetting, writeSetting } from "../../block/compression.js";
import { Envelopes } from "../../block/envelope.js";
import {
  decodeHeader,
  encodeHeader,
  FIRST_FRAME_OFFSET,
  type FileHeader,
  HEADER_BYTES,
  MAX_FILE_BYTES,
  newHeader,
  POSITION_FIELDS,
} from "../../block/header.js";
import { decodeSection, encodeSection } from "../../block/sealed/footer.js";
import { readSpans, writeSpans } from "../../block/span.js";
import { SALT_BYTES } from "../../crypto/store-key.js";
import { unlessUnreadable } from "../../disk/bad-sectors.js";
import { ByteReader, ByteWriter, malformed } from "../../util/bytes.js";
import { RangeSet } from "../../util/range-set.js";
import { ActiveBlock } from "../blocks/active-block.js";
import { BLOCK_TOTALS, type Block, type BlockTotals } from "../blocks/block.js";
import { SealedBlock } from "../blocks/sealed-block.js";
import { unlessCorrupt } from "../blocks/sealed-reader.js";
import type { StreamEnv } from "../environment.js";
import { checkpointPath } from "../filenames.js";
import { Catalog } from "../state/catalog.js";
import { ControlState } from "../state/control-state.js";

// The checkpoint is only a cache: the blocks can rebuild all of it.
//
//   | header | state | end |
//
// Format 1 could have sections of subjects after the state. They are skipped.

const [STATE, END] = [1, 3];
const [SEALED, ENCRYPTED, SUSPECT, RECORDS_LOST] = [1, 2, 4, 8];
// The rest of a block's flags byte holds its format version, less one.
const VERSION_SHIFT = 4;

export interface Checkpoint {
  catalog: Catalog;
  controlState: ControlState;
  /** Written at a close, and no block has been replaced since. */
  clean: boolean;
  /** Blocks that were damaged, and must be looked at again. */
  suspects: Set<Block>;
  fileBytes: number;
}

/** Copies the state before it first waits. */
export async function encodeCheckpoint(
  env: StreamEnv,
  catalog: Catalog,
  controlState: ControlState,
  clean: boolean,
): Promise<Buffer> {
  const state = new ByteWriter()
    .u8(Number(clean))
    .varint(catalog.floor)
    .varint(catalog.gapSeq)
    .varint(catalog.oldestTime);
  controlState.write(state);
  state.list(catalog.blocks, (block) => writeBlock(state, block, catalog.floor));

  const header = newHeader("checkpoint", env.id, env.protection);
  const envelopes = new Envelopes(header, env.protection);
  const pieces = [encodeHeader(header, env.protection)];
  let length = HEADER_BYTES;
  const put = async (type: number, plain: Uint8Array): Promise<void> => {
    const envelope = envelopes.wrap(await encodeSection(type, plain, env.clock), length);
    pieces.push(envelope);
    length += envelope.length;
    await env.pacer.spend(4 * plain.length);
  };
  await put(STATE, state.finish());
  await put(END, new Uint8Array());
  return Buffer.concat(pieces);
}

/** Undefined if there is none. */
export async function readCheckpoint(env: StreamEnv): Promise<Checkpoint | "damaged" | undefined> {
  const file = await unlessUnreadable(() => env.files.read(checkpointPath(env.folder), MAX_FILE_BYTES));
  if (isNativeError(file)) return "damaged";
  return file && ((await unlessCorrupt(() => decodeCheckpoint(file, env))) ?? "damaged");
}

async function decodeCheckpoint(file: Buffer, env: StreamEnv): Promise<Checkpoint | undefined> {
  const header = decodeHeader(file, env.protection);
  if (header?.kind !== "checkpoint" || header.streamId !== env.id) return undefined;
  let checkpoint: Checkpoint | undefined;
  for (const { body, offset, length } of new Envelopes(header, env.protection).split(
    file.subarray(HEADER_BYTES),
    HEADER_BYTES,
  )) {
    if (!body) return undefined;
    if (body[0] === END) return offset + length === file.length ? checkpoint : undefined;
    checkpoint ??= readState(new ByteReader(await decodeSection(body, env.clock)), env, header.version, file.length);
    await env.pacer.spend(4 * length);
  }
  return undefined;
}

function readState(reader: ByteReader, env: StreamEnv, version: number, fileBytes: number): Checkpoint {
  const [clean, floor, gapSeq, oldestTime] = [reader.u8() === 1, reader.varint(), reader.varint(), reader.varint()];
  const controlState = new ControlState();
  controlState.read(reader);
  const suspects = new Set<Block>();
  const blocks = reader.list(() => readBlock(reader, env, version, suspects));
  const catalog = new Catalog(blocks, { floor, gapSeq, oldestTime });
  if (catalog.blocks.at(-1)?.sealed !== false) throw malformed("the checkpoint has no active block");
  catalog.sumBlocks();
  return { catalog, controlState, clean, suspects, fileBytes };
}

function writeBlock(writer: ByteWriter, block: Block, floor: number): void {
  const { header } = block;
  const suspect = block.damage.length > 0 || block.totalsAreStale;
  writer.u8(
    (block.sealed ? SEALED : 0) |
      (header.encrypted ? ENCRYPTED : 0) |
      (suspect ? SUSPECT : 0) |
      (block.recordsLost ? RECORDS_LOST : 0) |
      ((header.version - 1) << VERSION_SHIFT),
  );
  writer.bytes(Buffer.from(header.salt, "hex"));
  for (const field of POSITION_FIELDS) writer.varint(header[field]);
  writeSetting(writer, block.setting);
  if (block instanceof ActiveBlock) writeSpans(writer, block.knownSpans());
  for (const field of BLOCK_TOTALS) writer.varint(Math.max(0, block[field]));
  writer.deadline(block.nextExpiry).deadline(block.oldestSkewed).varint(block.indexBytes).varint(block.lastDeliverAt);
  block.dead.within(floor).write(writer);
  block.removals.within(floor).write(writer);
}

/** `version` is the checkpoint's own, which may be later than the block's. */
function readBlock(reader: ByteReader, env: StreamEnv, version: number, suspects: Set<Block>): Block {
  const flags = reader.u8();
  const salt = reader.take(SALT_BYTES).toString("hex");
  const header = {
    version: 1 + (flags >> VERSION_SHIFT),
    kind: flags & SEALED ? "sealed" : "active",
    encrypted: (flags & ENCRYPTED) !== 0,
    streamId: env.id,
    salt,
  } as FileHeader;
  for (const field of POSITION_FIELDS) header[field] = reader.varint();
  const setting = readSetting(reader);
  const block =
    flags & SEALED
      ? new SealedBlock(env, header, setting)
      : new ActiveBlock(env, header, setting, readSpans(reader, FIRST_FRAME_OFFSET, version));
  const totals: Partial<BlockTotals> = {};
  for (const field of BLOCK_TOTALS) totals[field] = reader.varint();
  totals.nextExpiry = reader.deadline();
  if (version >= 2) {
    totals.oldestSkewed = reader.deadline();
    totals.indexBytes = reader.varint();
    totals.lastDeliverAt = reader.varint();
  }
  block.restore(totals, RangeSet.read(reader), RangeSet.read(reader));
  if (flags & RECORDS_LOST) block.markRecordsLost();
  if (flags & SUSPECT) suspects.add(block);
  return block;
}
