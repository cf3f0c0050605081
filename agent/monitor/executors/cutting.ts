/** Goes through a task's logs for a truncation. What is done to each is the caller's, which may only look. */
import type { Cut, CutResult } from '../../actions/truncate.js';
import { enterTask } from '../../layouts/places.js';
import { diskSpace } from '../../linux/disks.js';
import type { Truncate } from '../../model/action.js';
import type { TaskFile } from '../../model/measurement.js';
import type { Task } from '../../model/task.js';
import type { Retain } from '../../policy/kept-ranges.js';
import { mayNeedCut } from '../../policy/lifetime.js';
import { BLOCK_BYTES, hasHole, isChangeable } from '../../policy/sizes.js';
import { indexesInto, indexesOf } from '../../tasks/attempts.js';
import type { Inspection } from '../../tasks/inspect.js';
import type { CutLog } from './reports.js';

const KEEP_ALL = { retainHead: 0, retainSize: Infinity };
/** The most of its disk's free space that a copy of a whole log may take. */
const COPY_SHARE = 0.25;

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
    const retain = isWanted ? retainOf(task, log, keep) : undefined;
    if (!retain) {
      continue;
    }
    const result = cutOne({ log, indexes: own, places, retain });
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

/**
 * Holes become markers by a copy, which must not be what fills the disk. Without room for it, the log is cut to its
 * tail now. Undefined if it may not be, and so keeps its holes until there is room.
 */
function retainOf(task: Task, log: TaskFile, keep: Truncate['keep']): Retain | undefined {
  const wanted = keep === 'tail' ? task.settings : KEEP_ALL;
  const copiesAll = wanted.retainSize === Infinity && hasHole(log);
  if (!copiesAll || hasRoomToCopy(log)) {
    return wanted;
  }
  return task.held || task.settings.retainSize === Infinity ? undefined : task.settings;
}

function hasRoomToCopy({ place, stat }: TaskFile): boolean {
  using dir = enterTask(place);
  return dir !== undefined && stat.allocatedBytes <= diskSpace(`/proc/self/fd/${dir.fd}`).freeBytes * COPY_SHARE;
}
