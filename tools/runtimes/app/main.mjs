// Runs the smoke test as a program, which must then exit unaided. The bundlers start from this file.

import * as blkstore from "blkstore";
import * as archiving from "blkstore/archive";
import { smoke } from "./smoke.cjs";

smoke(blkstore, archiving).then(console.log);
