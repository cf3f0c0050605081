import type { Report } from '../model/event.js';
import { formatDuration } from '../text/format.js';

export const STALLED_AFTER_MS = 10_000;

/** `path` is a root, or `stateDir`. */
export function stallReport(path: string, isStalled: boolean): Report {
  return isStalled
    ? {
        type: 'disk.stalled',
        path,
        reason: `the disk of ${path} has not answered for ${formatDuration(STALLED_AFTER_MS)}; all else goes on`,
      }
    : { type: 'disk.recovered', path, reason: `the disk of ${path} answers again` };
}
