// Runs the smoke test in a route handler of Next.js.

import * as blkstore from "blkstore";
import * as archiving from "blkstore/archive";
import { smoke } from "../../smoke.cjs";

export async function POST() {
  return new Response(await smoke(blkstore, archiving).catch((error) => error.stack));
}
