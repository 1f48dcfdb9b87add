// The long form of the test in `processes.spec.ts`.

import { it } from "vitest";
import { killHolders } from "./kills.js";

it("loses, doubles and skips nothing while the holder of four processes is killed 20 times", () => killHolders(20));
