/** Notices on stderr, and keeping pace with whoever reads stdout. */
import { once } from 'node:events';
import { printable } from '../../policy/wording.js';

export function notice(text: string): void {
  process.stderr.write(`tasklogs: ${printable(text)}\n`);
}

export function onWait(holder: number | undefined): void {
  notice(`waiting for ${holder ? `process ${holder}` : 'another process'} to finish with the archive`);
}

/** Without this, output for a slow reader would pile up in memory. */
export async function drained(): Promise<void> {
  if (process.stdout.writableNeedDrain) await once(process.stdout, 'drain');
}
