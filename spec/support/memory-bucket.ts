/** A bucket in memory. `before` and `after` see each request, and may hold it up or fail it. */
export class MemoryBucket {
  objects = new Map<string, Buffer>();
  requests: string[] = [];

  location({ before, after }: Record<string, (request: string) => unknown> = {}) {
    const send = async ({ constructor: { name }, input }) => {
      const verb = /^[A-Z][a-z]+/.exec(name)?.[0];
      const request = `${verb} ${input.Key ?? input.Prefix ?? ""}`;
      this.requests.push(request);
      await before?.(request);
      const answer = this.#answer(verb, input);
      await after?.(request);
      return answer;
    };
    return { url: "s3://bucket", client: { send } };
  }

  names(folder: string) {
    return [...this.objects.keys()].filter((name) => name.startsWith(folder)).sort();
  }

  get bytes() {
    return Buffer.concat([...this.objects.values()]);
  }

  copy() {
    return Object.assign(new MemoryBucket(), { objects: new Map(this.objects) });
  }

  #answer(verb, { Key, Body, Prefix, Delete }) {
    if (verb === "List") return { Contents: this.names(Prefix).map((name) => ({ Key: name })) };
    if (verb === "Get" && !this.objects.has(Key)) throw Object.assign(new Error("No such key"), { name: "NoSuchKey" });
    if (verb === "Get") return { Body: [this.objects.get(Key)] };
    if (verb === "Put") {
      if (this.objects.has(Key)) throw new Error(`${Key} is changed in place`);
      this.objects.set(Key, Buffer.from(Body));
    }
    for (const each of Delete?.Objects ?? []) this.objects.delete(each.Key);
    return {};
  }
}
