// Finds which of many filters match a subject, at a cost that depends on the subject and not on the number of filters.

interface Node<T> {
  /** By token. A subject never has a wildcard for a token, so "*" and ">" are keys like any other. */
  children?: Map<string, Node<T>>;
  /** The values of the filter that ends here. */
  values?: Set<T>;
}

/** Values filed under valid subject filters. */
export class SubjectTrie<T> {
  readonly #root: Node<T> = {};

  get isEmpty(): boolean {
    return !this.#root.children?.size;
  }

  add(filter: string, value: T): void {
    let node = this.#root;
    for (const token of filter.split(".")) {
      node.children ??= new Map();
      const child = node.children.get(token) ?? {};
      node.children.set(token, child);
      node = child;
    }
    node.values ??= new Set();
    node.values.add(value);
  }

  delete(filter: string, value: T): void {
    const tokens = filter.split(".");
    const path = [this.#root];
    for (const token of tokens) {
      const child = path[path.length - 1].children?.get(token);
      if (!child) return;
      path.push(child);
    }
    path[tokens.length].values?.delete(value);
    for (let depth = tokens.length; depth > 0 && !path[depth].values?.size && !path[depth].children?.size; depth--)
      path[depth - 1].children?.delete(tokens[depth - 1]);
  }

  /** Visits the values of each filter that matches. A filter gives the same set each time. */
  match(subject: string, visit: (values: ReadonlySet<T>) => void): void {
    matchFrom(this.#root, subject, 0, visit);
  }
}

function matchFrom<T>(node: Node<T>, subject: string, start: number, visit: (values: ReadonlySet<T>) => void): void {
  const { children, values } = node;
  if (start > subject.length) {
    if (values?.size) visit(values);
    return;
  }
  if (!children) return;
  const dot = subject.indexOf(".", start);
  const end = dot < 0 ? subject.length : dot;
  const rest = children.get(">")?.values;
  const any = children.get("*");
  const literal = children.get(subject.slice(start, end));
  if (rest) visit(rest);
  if (any) matchFrom(any, subject, end + 1, visit);
  if (literal) matchFrom(literal, subject, end + 1, visit);
}
