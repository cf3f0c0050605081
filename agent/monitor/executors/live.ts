/** Does what an action says, to a task that has just been inspected again. */
import { recover } from '../../actions/commit.js';
import { removeTask } from '../../actions/remove.js';
import { seal } from '../../actions/seal.js';
import { trimmerFor } from '../../actions/trim.js';
import { truncateLog } from '../../actions/truncate.js';
import type { FileAction, Outcome, Remove, Trim, Truncate } from '../../model/action.js';
import { hasEnded, pathOf } from '../../model/task.js';
import { bytesOf } from '../../policy/sizes.js';
import { trim } from '../../policy/trim-plan.js';
import type { Context } from '../../tasks/context.js';
import { type Inspection, inspect } from '../../tasks/inspect.js';
import { messageOf } from '../../text/errors.js';
import { cutEachLog } from './cutting.js';
import { type CutLog, cutReport, removalReport, trimReport } from './reports.js';

export function perform(context: Context, action: FileAction, before: Inspection): Outcome {
  switch (action.kind) {
    case 'remove':
      return remove(context, action, before);
    case 'trim':
      return trimOrCut(context, action, before);
    case 'truncate':
      return truncate(context, action, before);
    case 'seal':
      return sealLogs(context, before);
    case 'recover':
      recover(before.measured.files, before.places);
      return outcomeOf(again(context, before));
  }
}

export function outcomeOf(inspection: Inspection | undefined): Outcome {
  return { task: inspection?.task, record: inspection?.record };
}

export function again(context: Context, { task, record }: Pick<Inspection, 'task' | 'record'>): Inspection | undefined {
  return inspect(context, { address: task.id, record, thorough: true });
}

function remove(context: Context, action: Remove, before: Inspection): Outcome {
  const { task, measured } = before;
  const removal = removeTask(measured, action.ifRead);
  if (removal === 'came back') {
    return outcomeOf(again(context, before));
  }
  if (removal === 'is being read') {
    return { task: { ...action.task, hasReader: true } };
  }
  const [mount] = measured.mounts;
  if (mount === undefined) {
    return { task: undefined, report: removalReport(action, bytesOf(task) - removal.keptBytes) };
  }
  const after = again(context, before);
  const freedBytes = bytesOf(task) - removal.keptBytes - (after ? bytesOf(after.task) : 0);
  const report = measured.files.length > 0 ? removalReport(action, freedBytes) : undefined;
  return { ...outcomeOf(after), report, leftAlone: `${mount} is a mount point, so it is left alone` };
}

/** A cut leaves no holes, so surplus that is to go at once goes that way if nothing writes the logs any more. */
function trimOrCut(context: Context, action: Trim, before: Inspection): Outcome {
  const { task, measured } = before;
  const { goal, cause } = action;
  if (goal === 'surplus' && hasEnded(task) && !task.problem && !task.interrupted) {
    const outcome = truncate(
      context,
      { kind: 'truncate', task, keep: 'tail', thenSeal: false, cause, despiteHold: false },
      before,
    );
    if (outcome.report ?? outcome.failure) {
      return outcome;
    }
  }
  const freed = trim(measured, task, action, trimmerFor(measured, hasEnded(task)));
  const freedBytes = [...freed.values()].reduce((sum, bytes) => sum + bytes, 0);
  return { ...outcomeOf(again(context, before)), report: trimReport(action, freedBytes) };
}

function truncate(context: Context, { keep, thenSeal, cause }: Truncate, before: Inspection): Outcome {
  const cuts: CutLog[] = [];
  const report = (): Outcome['report'] => cutReport(before.task, cuts, cause);
  try {
    const isDone = cutEachLog(before, keep, truncateLog, cuts);
    const after = again(context, before);
    if (!isDone || !after || after.measured.modifiedMs > before.measured.modifiedMs) {
      return { ...outcomeOf(after), report: report() };
    }
    const outcome =
      thenSeal && after.task.state === 'finished' && after.task.needsSeal ? sealLogs(context, after) : outcomeOf(after);
    // A log that has been cut is a marker longer than `retainSize`, and only a look inside shows that it is done.
    const task = outcome.task && {
      ...outcome.task,
      hasHoles: false,
      needsCut: keep === 'data' && outcome.task.needsCut,
    };
    // A log that has a new inode no longer tells when its task was born.
    const { id } = before.task;
    const record =
      outcome.record ?? (before.task.isFiles ? { path: pathOf(id), birthMs: id.born, isFiles: true } : undefined);
    return { ...outcome, task: task && { ...task, id: { ...task.id, born: id.born } }, record, report: report() };
  } catch (error) {
    return { ...outcomeOf(again(context, before)), report: report(), failure: messageOf(error) };
  }
}

function sealLogs(context: Context, before: Inspection): Outcome {
  if (!seal(before.measured.files)) {
    return outcomeOf(again(context, before));
  }
  return { task: { ...before.task, sealed: true, needsSeal: false }, record: before.record, sealed: true };
}
