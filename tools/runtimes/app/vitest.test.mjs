// Runs the smoke test with vitest's fake timers.

import * as blkstore from "blkstore";
import * as archiving from "blkstore/archive";
import { test, vi } from "vitest";
import { movingTime } from "./moving-time.cjs";
import { smoke } from "./smoke.cjs";

vi.useFakeTimers();
test("the smoke test", () => smoke(blkstore, archiving), 120_000);
test("time moves", () => movingTime(blkstore, vi.advanceTimersByTime), 120_000);
