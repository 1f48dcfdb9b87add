// Loaded with --import before a command, to print its peak memory as the last line of its output.

import { writeSync } from "node:fs";
import { peakMegabytes } from "./measure.js";

process.on("exit", () => writeSync(1, `\n${peakMegabytes()}`));
