/** Runs before each test file, and takes from its kernel what Linux 4.18 lacks. */
import { expect } from 'vitest';
import { refuse } from './seccomp.mjs';

const MOUNT_ROOT = 0x2000n;
const ATTRIBUTES_OFFSET = 8;
const KNOWN_ATTRIBUTES_OFFSET = 56;

refuse(['openat2', 'pidfd_open', 'pidfd_send_signal'], 'ENOSYS');
const { look, offered } = await import('../../../agent/linux/sys.js');
expect(offered).toEqual({ openat2: false, pidfds: false, statx: true });

// No filter can take one flag out of an answer, so this holds only in the test's own process.
const { stat } = look;
look.stat = (directory, path, flags, into) => {
  const result = stat(directory, path, flags, into);
  for (const offset of [ATTRIBUTES_OFFSET, KNOWN_ATTRIBUTES_OFFSET]) {
    into.writeBigUInt64LE(into.readBigUInt64LE(offset) & ~MOUNT_ROOT, offset);
  }
  return result;
};
