import { sys } from '../../agent/linux/sys.js';

/** Calls `before` ahead of every system call that changes something, for as long as `work` runs. */
export async function intercepting<T>(
  before: (call: string, args: unknown[]) => unknown,
  work: () => Promise<T>,
): Promise<T> {
  const real = { ...sys };
  for (const [call, original] of Object.entries(real)) {
    sys[call] = (...args: unknown[]) => before(call, args) ?? (original as (...args: unknown[]) => unknown)(...args);
  }
  try {
    return await work();
  } finally {
    Object.assign(sys, real);
  }
}
