/** Undefined if the time is up first. The work itself goes on: a call that a hung disk has blocked cannot be taken back. */
export function within<Result>(timeoutMs: number, work: Promise<Result>): Promise<Result | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(resolve, timeoutMs, undefined);
    work.finally(() => clearTimeout(timer)).then(resolve, reject);
  });
}
