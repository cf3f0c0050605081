/** glibc keeps what V8's compiler and threads that have ended have freed, which can be a quarter of the daemon. */
import { bind, type Call } from './sys.js';

const M_TRIM_THRESHOLD = -1;
const M_MMAP_THRESHOLD = -3;
/** glibc's own first value for both. */
const THRESHOLD_BYTES = 128 * 1024;

let glibc: { trim: Call; setOption: Call } | undefined;
try {
  glibc = { trim: bind('int malloc_trim(size_t)'), setOption: bind('int mallopt(int, int)') };
} catch {
  // Only glibc has them, and only glibc needs them.
}

/** Left alone, they rise with each large block that is freed. A thread's arena then keeps a tail that no trim reaches. */
export function fixMallocThresholds(): void {
  glibc?.setOption(M_TRIM_THRESHOLD, THRESHOLD_BYTES);
  glibc?.setOption(M_MMAP_THRESHOLD, THRESHOLD_BYTES);
}

export function returnFreedMemory(): void {
  glibc?.trim(0);
}
