/** Saying why it waits, and keeping pace with whoever reads stdout. */
import { once } from 'node:events';
import { notice } from '../output.js';

export function onWait(holder: number | undefined): void {
  notice(`waiting for ${holder ? `process ${holder}` : 'another process'} to finish with the archive`);
}

/** Without this, output for a slow reader would pile up in memory. */
export async function drained(): Promise<void> {
  if (process.stdout.writableNeedDrain) {
    await once(process.stdout, 'drain');
  }
}
