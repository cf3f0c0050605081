/** Stands between the archive and the kernel. */
import fs from 'node:fs';
import { constants } from 'node:os';
import { type Interceptor, interposing } from '../support/seam.js';

/** Lets `allowed` changes through and none after, as if the process had died. Returns the first that it stopped. */
export async function crashAfter(allowed: number, work: () => Promise<unknown>): Promise<string | undefined> {
  let changes = 0;
  let stopped: string | undefined;
  const interceptor: Interceptor = (call, _, proceed) => {
    if (changes++ < allowed) {
      return proceed();
    }
    stopped ??= call;
    throw new Error('crashed');
  };
  await interposing(interceptor, work).catch((error: unknown) => {
    if (!stopped) {
      throw error;
    }
  });
  return stopped;
}

/** Makes `done` behave as another filesystem. */
export function acrossFilesystems<Result>(done: string, work: () => Promise<Result>): Promise<Result> {
  const isInside = (fd: unknown): boolean => fs.readlinkSync(`/proc/self/fd/${fd}`).startsWith(done);
  return interposing(
    (call, [from, , to], proceed) =>
      call === 'rename' && isInside(from) !== isInside(to) ? -constants.errno.EXDEV : proceed(),
    work,
  );
}
