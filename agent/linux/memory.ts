import { bind, type Call } from './sys.js';

let trim: Call | undefined;
try {
  trim = bind('int malloc_trim(size_t)');
} catch {
  // Only glibc has it, and only glibc needs it.
}

/** The C library keeps what V8's compiler and threads that have ended have freed, which can be a quarter of the daemon. */
export function returnFreedMemory(): void {
  trim?.(0);
}
