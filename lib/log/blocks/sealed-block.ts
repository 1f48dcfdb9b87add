// A compressed, immutable block. Any read that meets a bad page tries the parity before it gives up.

import type { Damage } from "../../api/stream.js";
import { type ChunkOrDamage, decodeChunk } from "../../block/chunk.js";
import { type ControlRecord, readControlRecords } from "../../block/control-record.js";
import { encodeHeader, HEADER_BYTES, MAX_FILE_BYTES } from "../../block/header.js";
import { type BlockIndex, decodeSection, SECTIONS } from "../../block/sealed/footer.js";
import { SubjectIndex } from "../../block/sealed/subject-index.js";
import { healPage } from "../../block/sealed/trailer.js";
import type { Span } from "../../block/span.js";
import { readAroundBadSectors } from "../../disk/bad-sectors.js";
import type { SubjectFilter } from "../../message/subjects.js";
import { ByteReader } from "../../util/bytes.js";
import type { SubjectState } from "../state/subject-table.js";
import { Block } from "./block.js";
import { checkFooter, type Layout, readLayout, salvageLayout, unlessCorrupt } from "./sealed-reader.js";

export class SealedBlock extends Block {
  readonly sealed = true;
  /** The mended file, which serves reads until it is back on disk. */
  healed: Buffer | undefined;
  /** The log sets this, to hear when parity has mended a page. */
  onHealed: (() => void) | undefined;
  #healing: Promise<boolean> | undefined;
  #loading: Promise<Layout> | undefined;
  #footerChecked = false;
  readonly #summaryKey = {};
  #ranges: WeakMap<SubjectFilter, [number, number]> | undefined;

  /** Takes its totals from its index, as if nothing were removed. */
  describe(index: BlockIndex, fileBytes: number): void {
    this.setting = index.setting;
    this.codecs = index.codecs;
    this.idsBefore = index.idsBefore;
    this.fileBytes = fileBytes;
    for (const span of index.spans) {
      this.storedMessages += span.messages;
      this.storedBytes += span.bytes;
      this.nextExpiry = Math.min(this.nextExpiry, span.nextExpiry);
      this.oldestSkewed = Math.min(this.oldestSkewed, span.oldestSkewed);
    }
    this.messages = this.storedMessages;
    this.bytes = this.storedBytes;
  }

  knownSpans(): readonly Span[] | undefined {
    return this.env.cache.get<Layout>(this)?.spans;
  }

  async spans(): Promise<readonly Span[]> {
    return (await this.layout()).spans;
  }

  async layout(): Promise<Layout> {
    const cached = this.env.cache.get<Layout>(this);
    if (cached) return cached;
    this.#loading ??= this.#loadLayout().finally(() => {
      this.#loading = undefined;
    });
    return this.#loading;
  }

  async read(span: Span, into?: Buffer): Promise<ChunkOrDamage[]> {
    const chunk = await this.#withHealing(async () => {
      const body = this.envelopes.unwrap(await this.readBytes(span.offset, span.length, into), span.offset);
      return body && decodeChunk(body, this.env.clock);
    });
    const { firstSeq, lastSeq } = span;
    if (chunk?.columns.firstSeq === firstSeq && chunk.columns.lastSeq === lastSeq) return [chunk];
    const length = await this.file.length();
    const reason =
      length === undefined
        ? "the file is missing"
        : length < Math.max(this.fileBytes, span.offset + span.length)
          ? "the file is cut short"
          : "a chunk fails its checks";
    return [{ firstSeq, lastSeq, reason }];
  }

  async records(): Promise<ControlRecord[] | undefined> {
    const layout = await this.layout();
    if (!layout.salvaged && !layout.sections.some(({ type }) => type === SECTIONS.records)) return [];
    return this.#section(layout, SECTIONS.records, (bytes) => readControlRecords(new ByteReader(bytes)));
  }

  /** Undefined if it is damaged, or no longer matches the chunks. */
  async #subjects(): Promise<{ summary: SubjectIndex; spans: readonly Span[] } | undefined> {
    const layout = await this.layout();
    let summary = this.env.cache.get<SubjectIndex>(this.#summaryKey);
    if (!summary && !layout.salvaged) {
      summary = await this.#section(layout, SECTIONS.subjects, (bytes) => new SubjectIndex(bytes, layout.spans.length));
      if (summary && this.env.cache.wants(this.#summaryKey, summary.weight, false))
        this.env.cache.set(this.#summaryKey, summary, summary.weight);
      await this.env.pacer.spend(summary?.weight ?? 0);
    }
    return summary && { summary, spans: layout.spans };
  }

  override async subjectCounts(): Promise<Iterable<[string, SubjectState]> | undefined> {
    const subjects = await this.#subjects();
    if (!subjects) return undefined;
    const { summary, spans } = subjects;
    return summary.names.map((name, at) => [
      name,
      {
        messages: summary.messages[at],
        firstSeq: spans[summary.firstChunks[at]].firstSeq,
        lastSeq: spans[summary.lastChunks[at]].lastSeq,
      },
    ]);
  }

  override async seqsMatching(filter: SubjectFilter): Promise<[number, number]> {
    let range = this.#ranges?.get(filter);
    if (range) return range;
    const subjects = await this.#subjects();
    const chunks = subjects?.summary.chunksOf(filter);
    if (!subjects) range = [this.firstSeq, this.lastSeq];
    else if (!chunks) range = [this.lastSeq + 1, this.firstSeq - 1];
    else range = [subjects.spans[chunks[0]].firstSeq, subjects.spans[chunks[1]].lastSeq];
    this.#ranges ??= new WeakMap();
    this.#ranges.set(filter, range);
    return range;
  }

  /** Checks, once, the bytes that no read of a message touches, so that a scan leaves no bad page behind. */
  override async scrub(): Promise<void> {
    if (this.#footerChecked) return;
    this.#footerChecked = true;
    const { fileLength } = await this.layout();
    await this.#withHealing(async () => (await checkFooter(this, fileLength)) || undefined);
  }

  async inspect(): Promise<Damage[]> {
    // A second view of the file: this one may be reading from the cache, or from a mended copy.
    const view = new SealedBlock(this.env, this.header, this.setting);
    view.fileBytes = this.fileBytes;
    try {
      const damage = await view.findDamage();
      const layout = await readLayout(view, this.env);
      await view.scrub();
      if (damage.length > 0) return damage;
      if (view.healed)
        return [{ file: this.path, reason: "one page is damaged, which parity can mend", healable: true }];
      if (layout && (await checkFooter(view, layout.fileLength))) return [];
      return [{ file: this.path, reason: "the header or footer is damaged", healable: true }];
    } finally {
      await view.retire();
    }
  }

  /** Reads from the disk afresh, and returns whether parity mended a page. */
  async heal(): Promise<boolean> {
    await this.forget();
    return this.#heal();
  }

  /** Drops what was read from the file, the mended copy included. */
  forget(): Promise<void> {
    this.healed = undefined;
    this.#healing = undefined;
    this.env.cache.delete(this);
    return this.file.reopen();
  }

  override readBytes(offset: number, length: number, into?: Buffer): Promise<Buffer> {
    if (this.healed) return Promise.resolve(this.healed.subarray(offset, offset + length));
    return readAroundBadSectors(
      (at, count) => super.readBytes(at, count, count === length ? into : undefined),
      async () => (await this.file.length()) ?? 0,
      offset,
      length,
    );
  }

  override async retire(): Promise<void> {
    const closed = super.retire();
    this.env.cache.delete(this);
    this.env.cache.delete(this.#summaryKey);
    await closed;
  }

  async #loadLayout(): Promise<Layout> {
    const layout = (await this.#withHealing(() => readLayout(this, this.env))) ?? (await salvageLayout(this, this.env));
    if (!this.retired) this.env.cache.set(this, layout, 500 + layout.spans.length * 160);
    return layout;
  }

  #section<T>(layout: Layout, type: number, decode: (bytes: Buffer) => T): Promise<T | undefined> {
    const place = layout.sections.find((section) => section.type === type);
    return this.#withHealing(async () => {
      const body = place && this.envelopes.unwrap(await this.readBytes(place.offset, place.length), place.offset);
      return body && decode(await decodeSection(body, this.env.clock));
    });
  }

  /** Undefined if the read fails its checks even after healing. */
  async #withHealing<T>(read: () => Promise<T | undefined>): Promise<T | undefined> {
    return (await unlessCorrupt(read)) ?? ((await this.#heal()) ? unlessCorrupt(read) : undefined);
  }

  /** A failure is remembered only once it is known as damage: until then it may have been a passing one. */
  async #heal(): Promise<boolean> {
    this.#healing ??= this.#mendFromParity();
    let mended = false;
    try {
      mended = await this.#healing;
      return mended;
    } finally {
      if (!mended && this.damage.length === 0) this.#healing = undefined;
    }
  }

  async #mendFromParity(): Promise<boolean> {
    const length = (await this.file.length()) ?? 0;
    if (this.retired || length > MAX_FILE_BYTES) return false;
    const file = await this.readBytes(0, length);
    if (!(await healPage(file, this.env.pacer))) return false;
    if (!file.subarray(0, HEADER_BYTES).equals(encodeHeader(this.header, this.env.protection))) return false;
    this.healed = file;
    this.onHealed?.();
    return true;
  }
}
