// Runs the smoke test with the fake timers of node:test.

import { mock, test } from "node:test";
import * as blkstore from "blkstore";
import * as archiving from "blkstore/archive";
import { movingTime } from "./moving-time.cjs";
import { smoke } from "./smoke.cjs";

mock.timers.enable({ now: Date.now() });
test("the smoke test", () => smoke(blkstore, archiving));
test("time moves", () => movingTime(blkstore, (ms) => mock.timers.tick(ms)));
