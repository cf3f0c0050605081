/** A root with no names to know it by needs a marker, so that a typo such as `/home` is not taken for one. */
import fs from 'node:fs';
import type { Root } from '../model/config.js';
import { ROOT_MARKER } from './file-names.js';

export function needsMarker({ layout, cleanup, unmarked }: Root): boolean {
  return cleanup && unmarked !== true && ['plain', 'files', 'slurm'].includes(layout);
}

/** Creates and marks a root, unless something is there already. */
export function createRoot(path: string): void {
  // On a frozen disk, `mkdir` waits even for a directory that exists.
  if (!fs.existsSync(path) && fs.mkdirSync(path, { recursive: true, mode: 0o755 }) !== undefined) {
    markRoot(path);
  }
}

export function markRoot(path: string): void {
  const text = 'tasklogs cuts and removes the tasks here. Remove this file to stop that.\n';
  if (!fs.existsSync(`${path}/${ROOT_MARKER}`)) {
    fs.writeFileSync(`${path}/${ROOT_MARKER}`, text, { flag: 'wx' });
  }
}
