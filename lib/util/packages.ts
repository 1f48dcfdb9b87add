// Loads the packages that cannot be bundled, because they hold native addons or read files beside their own source.
//
// A bundler follows every `import` and `require` that it can see, and fails on a `.node` file. It cannot see these
// calls, so an application builds with no settings, and finds the packages at run time if they are installed.

import { dirname } from "node:path";

/** Returns the path of a package's main file. It throws if the package is not installed. */
export function findPackage(name: string): string {
  // The first is this file or the bundle that holds it. But webpack writes in the path that this file had on the
  // build machine, so the program's main script is tried too. The working folder is not trusted to supply code.
  const startingPoints = [import.meta.url ?? __filename, process.argv[1]];
  let firstError: unknown;
  for (const from of startingPoints) {
    try {
      return requireFrom(from).resolve(name);
    } catch (error) {
      firstError ??= error;
    }
  }
  throw firstError;
}

/** Returns what a package exports. It throws if the package is not installed, or does not load on this platform. */
export function loadPackage<T>(name: string): T {
  const file = findPackage(name);
  return requireFrom(file)(file);
}

/** Like `loadPackage`, but the copy is the caller's own: nothing else in the process can change its state. */
export function loadOwnCopy<T>(name: string): T {
  const file = findPackage(name);
  const { cache } = requireFrom(file);
  const takeFromCache = (): typeof cache => {
    const modules = Object.entries(cache).filter(([path]) => path.startsWith(dirname(file)));
    for (const [path] of modules) delete cache[path];
    return Object.fromEntries(modules);
  };
  const shared = takeFromCache();
  try {
    return requireFrom(file)(file);
  } finally {
    takeFromCache();
    Object.assign(cache, shared);
  }
}

function requireFrom(file: string): NodeJS.Require {
  // Bundlers rewrite a `createRequire` that is imported in the usual way.
  return process.getBuiltinModule("node:module").createRequire(file);
}
