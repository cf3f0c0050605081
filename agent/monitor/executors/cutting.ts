/** Goes through a task's logs for a truncation. What is done to each is the caller's, which may only look. */
import type { Cut, CutResult } from '../../actions/truncate.js';
import type { Truncate } from '../../model/action.js';
import { mayNeedCut } from '../../policy/lifetime.js';
import { BLOCK_BYTES, hasHole, isChangeable } from '../../policy/sizes.js';
import { indexesInto, indexesOf } from '../../tasks/attempts.js';
import type { Inspection } from '../../tasks/inspect.js';
import type { CutLog } from './reports.js';

const KEEP_ALL = { retainHead: 0, retainSize: Infinity };

/** Adds to `cuts` as it goes, so that a failure loses no report. False if the task turns out to have come back. */
export function cutEachLog(
  { task, measured, places }: Inspection,
  keep: Truncate['keep'],
  cutOne: (cut: Cut) => CutResult | undefined,
  cuts: CutLog[],
): boolean {
  let indexes = indexesOf(measured);
  for (const log of measured.files) {
    const own = log.folder ? [] : indexesInto(log.place, indexes);
    const isWanted = keep === 'tail' ? mayNeedCut(task, log, own.length > 0) : hasHole(log) && isChangeable(log);
    if (!isWanted) {
      continue;
    }
    const result = cutOne({ log, indexes: own, places, retain: keep === 'tail' ? task.settings : KEEP_ALL });
    if (!result) {
      return false;
    }
    const { plan, wasRead } = result;
    const keptBytes = Math.ceil(plan.lengthBytes / BLOCK_BYTES) * BLOCK_BYTES;
    if (plan.dropsData) {
      cuts.push({ log, freedBytes: wasRead ? 0 : Math.max(0, log.stat.allocatedBytes - keptBytes) });
    }
    if (plan.indexes.length > 0) {
      indexes = indexesOf(measured);
    }
  }
  return true;
}
