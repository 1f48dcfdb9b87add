import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const IMAGE_BYTES = 512 * 2 ** 20;
// Node has no ioctl. This is EXT4_IOC_SHUTDOWN with EXT4_GOING_FLAGS_NOLOGFLUSH, on standard input.
const SHUTDOWN_SCRIPT = 'my $flags = pack("L", 2); ioctl(STDIN, 0x8004587D, $flags) or die "shutdown ioctl: $!\\n"';

function run(command: string, args: string[], stdin: number | "ignore" = "ignore"): string {
  return execFileSync(command, args, { encoding: "utf8", stdio: [stdin, "pipe", "pipe"] }).trim();
}

/** Throws unless the kernel says that the open folder lies on a loop device backed by `image`. */
export function assertBackedBy(folderFd: number, image: string): void {
  const { dev } = fs.fstatSync(folderFd, { bigint: true });
  const major = ((dev >> 8n) & 0xfffn) | ((dev >> 32n) & 0xfffff000n);
  const minor = (dev & 0xffn) | ((dev >> 12n) & 0xffffff00n);
  const link = `/sys/dev/block/${major}:${minor}/loop/backing_file`;
  if (!fs.existsSync(link) || fs.readFileSync(link, "utf8").trimEnd() !== image) {
    throw new Error(`Refusing to touch device ${major}:${minor}: it is not the loop device over ${image}.`);
  }
}

/**
 * An ext4 file system in a new image file, on its own loop device.
 *
 * The shutdown ioctl stops whichever file system it is given, so nothing here accepts a path or a device.
 * It is sent to a descriptor, never a name, and only after the kernel has traced that descriptor to the image.
 */
export class ScratchVolume {
  readonly #home = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "blkstore-power-cut-")));
  readonly #image = join(this.#home, "ext4.img");
  readonly #mountPoint = join(this.#home, "mount");
  #device: string | undefined;
  #mounted = false;

  constructor() {
    try {
      fs.mkdirSync(this.#mountPoint);
      fs.writeFileSync(this.#image, "", { flag: "wx" });
      fs.truncateSync(this.#image, IMAGE_BYTES);
      run("mkfs.ext4", ["-q", "-b", "4096", this.#image]);
      this.#device = run("losetup", ["--find", "--show", this.#image]);
      this.#mount();
    } catch (error) {
      this.remove();
      throw error;
    }
  }

  get folder(): string {
    return this.#mountPoint;
  }

  /** Stops the file system dead: neither the page cache nor the journal is flushed. */
  cutPower(): void {
    const fd = fs.openSync(this.#mountPoint, fs.constants.O_RDONLY | fs.constants.O_DIRECTORY);
    try {
      assertBackedBy(fd, this.#image);
      run("perl", ["-e", SHUTDOWN_SCRIPT], fd);
    } finally {
      fs.closeSync(fd);
    }
  }

  /** Mounts it afresh, which replays the journal as a boot would. No file on it may be open. */
  restorePower(): void {
    this.#unmount();
    this.#mount();
  }

  remove(): void {
    this.#unmount();
    if (this.#device) run("losetup", ["--detach", this.#device]);
    this.#device = undefined;
    fs.rmSync(this.#home, { recursive: true, force: true });
  }

  #mount(): void {
    // By default ext4 flushes a file that is renamed over another, which would hide a missing fsync.
    run("mount", ["-t", "ext4", "-o", "noauto_da_alloc", this.#device as string, this.#mountPoint]);
    this.#mounted = true;
  }

  #unmount(): void {
    if (this.#mounted) run("umount", [this.#mountPoint]);
    this.#mounted = false;
  }
}
