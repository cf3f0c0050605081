/** Saying why it waits, stopping when told to, and keeping pace with whoever reads stdout. */
import { once } from 'node:events';
import { notice } from '../output.js';

export function onWait(holder: string | undefined): void {
  notice(`waiting for ${holder ?? 'another process'} to finish with the archive`);
}

/** Without this, output for a slow reader would pile up in memory. */
export async function drained(): Promise<void> {
  if (process.stdout.writableNeedDrain) {
    await once(process.stdout, 'drain');
  }
}

/** Ending at any instant is safe. Ending by this signal also gives back the lock on HDFS, and clears what was half copied. */
export function interruption(): AbortSignal {
  const interrupt = new AbortController();
  const stop = (): void => interrupt.abort(new Error('interrupted; run the same command again to go on'));
  process.once('SIGINT', stop).once('SIGTERM', stop);
  return interrupt.signal;
}
