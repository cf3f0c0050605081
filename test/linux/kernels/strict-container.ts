/** Runs before each test file, and refuses every call that has a fallback, as an old container runtime does. */
import { expect } from 'vitest';
import { refuse } from './seccomp.mjs';

refuse(['openat2', 'pidfd_open', 'pidfd_send_signal', 'statx', 'name_to_handle_at'], 'EPERM');
const { offered } = await import('../../../agent/linux/sys.js');
expect(offered).toEqual({ openat2: false, pidfds: false, statx: false });
