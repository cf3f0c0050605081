/** What `statx` does, in a container whose seccomp filter predates it. There is no birth time and no mount flag. */
import { toKernel } from '../names.js';
import { bindSyscall, IS_ARM, withErrno } from '../native.js';

const fstatat = bindSyscall(IS_ARM ? 79 : 262, 'int, const char *, void *, int');

/** Each field's offset in `struct stat` and in `struct statx`, and its length there. All are little-endian. */
const FIELDS = {
  links: { from: IS_ARM ? 20 : 16, to: 16, bytes: 4 },
  uid: { from: IS_ARM ? 24 : 28, to: 20, bytes: 4 },
  gid: { from: IS_ARM ? 28 : 32, to: 24, bytes: 4 },
  mode: { from: IS_ARM ? 16 : 24, to: 28, bytes: 2 },
  inode: { from: 8, to: 32, bytes: 8 },
  length: { from: 48, to: 40, bytes: 8 },
  blocks: { from: 64, to: 48, bytes: 8 },
  ctime: { from: 104, to: 96, bytes: 12 },
  mtime: { from: 88, to: 112, bytes: 12 },
};
const DEVICE_MAJOR_OFFSET = 136;
const DEVICE_MINOR_OFFSET = 140;

const stat = Buffer.from(new ArrayBuffer(144));

/** Fills `into` as `statx` would. Returns a negated errno on failure. */
export function statWithoutStatx(directory: number, path: string, flags: number, into: Buffer): number {
  const result = withErrno(fstatat(directory, toKernel(path), stat, flags));
  if (result < 0) {
    return result;
  }
  into.fill(0);
  for (const { from, to, bytes } of Object.values(FIELDS)) {
    stat.copy(into, to, from, from + bytes);
  }
  // The major number's 12 bits lie between the minor number's low 8 and its high 12.
  const device = stat.readUInt32LE(0);
  into.writeUInt32LE((device >>> 8) & 0xfff, DEVICE_MAJOR_OFFSET);
  into.writeUInt32LE((device & 0xff) | ((device >>> 20) << 8), DEVICE_MINOR_OFFSET);
  return result;
}
