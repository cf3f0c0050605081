/** Measures a task, whatever its shape, with all that its record says of where its logs are. */
import { locateOpen } from '../layouts/places.js';
import type { Measurement, Place } from '../model/measurement.js';
import type { OpenFile } from '../model/process.js';
import type { TaskRecord } from '../model/record.js';
import { emptyMeasurement, measure } from './measure.js';
import { addUnlinkedLogs, addWatchedLogs, isWatched, reopen } from './unseen.js';

export interface Measured {
  readonly measured: Measurement;
  /** Those that led to logs that no directory shows. */
  readonly descriptors: string[];
}

export interface Hints extends Pick<TaskRecord, 'logs' | 'descriptors'> {
  readonly capped?: boolean;
  /** More files that may be such logs. */
  readonly open?: readonly OpenFile[];
}

export function measureTask(places: readonly Place[], { logs, descriptors, capped, open = [] }: Hints = {}): Measured {
  const [home] = places;
  const candidates = descriptors?.length ? [...reopen(descriptors), ...open] : open;
  if (home && isWatched(home)) {
    const measured = emptyMeasurement();
    return { measured, descriptors: addWatchedLogs(measured, home, candidates) };
  }
  const measured = measure(places, { capped, logs });
  if (candidates.length === 0) {
    return { measured, descriptors: [] };
  }
  const unlinked = addUnlinkedLogs(measured, places, candidates);
  // A job's outputs that the pattern does not match count toward its limits, and are never touched.
  const isForeign = (file: OpenFile): boolean => home !== undefined && !locateOpen(home.layout, file);
  const foreign = home?.layout.jobs ? addWatchedLogs(measured, home, candidates.filter(isForeign)) : [];
  return { measured, descriptors: [...unlinked, ...foreign] };
}
