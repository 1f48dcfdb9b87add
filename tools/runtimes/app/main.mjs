// Runs the smoke test as a program, which must then exit unaided. The bundlers start from this file.

import * as blkstore from "blkstore";
import { smoke } from "./smoke.cjs";

smoke(blkstore).then(console.log);
