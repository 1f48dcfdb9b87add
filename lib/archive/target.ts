// What an archive needs of the place that holds it.

/** Named objects that are written whole. A name is a folder, a slash and a word. Calls fail with a `StoreError`. */
export interface Target {
  /** The path or the URL, in one spelling. */
  readonly location: string;
  /** The host and port, if the location leaves them open. */
  readonly server?: string;
  /** Once this resolves, the object is durable and every listing shows it. After a failure it may be there or not. */
  put(name: string, bytes: Buffer): Promise<void>;
  /** Returns undefined if there is no such object. */
  get(name: string): Promise<Buffer | undefined>;
  /** The names of the objects in a folder. */
  list(folder: string): Promise<string[]>;
  /** An object that is not there is no failure. */
  delete(names: readonly string[]): Promise<void>;
  close(): void;
}
