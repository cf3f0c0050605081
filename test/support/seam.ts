import { sys } from '../../agent/linux/sys.js';

type Call = (...args: unknown[]) => unknown;
export type Interceptor = (call: string, args: unknown[], proceed: () => unknown) => unknown;

/** Puts `interceptor` in place of every system call that changes something, for as long as `work` runs. */
export async function interposing<Result>(interceptor: Interceptor, work: () => Promise<Result>): Promise<Result> {
  const calls = sys as unknown as Record<string, Call>;
  const originals = { ...calls };
  for (const [name, call] of Object.entries(originals)) {
    calls[name] = (...args) => interceptor(name, args, () => call(...args));
  }
  try {
    return await work();
  } finally {
    Object.assign(calls, originals);
  }
}

/** Calls `before` ahead of each. A result from it stands in for the call's own. */
export function intercepting<T>(
  before: (call: string, args: unknown[]) => unknown,
  work: () => Promise<T>,
): Promise<T> {
  return interposing((call, args, proceed) => before(call, args) ?? proceed(), work);
}
