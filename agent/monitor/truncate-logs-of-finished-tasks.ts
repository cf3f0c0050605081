import { recover } from '../actions/commit.js';
import { seal } from '../actions/seal.js';
import { truncateLog } from '../actions/truncate.js';
import { indexesInto, indexesOf } from '../layouts/attempts.js';
import { measure } from '../layouts/measure.js';
import { hasWriter } from '../layouts/task-files.js';
import type { Measurement, TaskFile } from '../model/task.js';
import { mayNeedCut, shouldSeal } from '../policy/lifetime.js';
import { nameOf } from '../policy/limits.js';
import { formatBytes } from '../text/format.js';
import type { Pass } from './pass.js';
import { measureAgain } from './removal.js';
import type { TrackedTask } from './tracked-task.js';

const BLOCK_BYTES = 4096;
const MAX_NAMED = 5;

interface Shortened {
  log: TaskFile;
  freedBytes: number;
}

/** Cuts each finished task's logs to what is to be kept, corrects their indexes, and seals them. */
export async function truncateLogsOfFinishedTasks(pass: Pass): Promise<void> {
  const interrupted = pass.restless.filter((task) => task.interrupted && task.state !== 'gone');
  await pass.act('recovering', pass.dryRun ? [] : interrupted, (task) => {
    recover(measure(task.places).files, task.places);
    pass.account(task, () => pass.observe(task));
  });
  const untidy = pass.restless.filter((task) => task.untidy && task.state === 'finished' && !task.held);
  await pass.act('truncating', untidy, (task) => {
    if (!pass.around.inventory.holds.reasonFor(task)) {
      truncateTask(pass, task);
    }
  });
}

/** `despiteHold` says why a held task is cut all the same. Such a task is not sealed: it may yet be started again. */
export function truncateTask(pass: Pass, task: TrackedTask, despiteHold?: string): void {
  const measured = measureAgain(pass, task);
  // What an interrupted pass left may be the original of a log, and is for `recover` alone to touch.
  if (!measured || (!pass.dryRun && measured.files.some((file) => file.role === 'staged'))) {
    return;
  }
  const shortened: Shortened[] = [];
  const seals = shouldSeal(task) && !despiteHold;
  let isDone = false;
  try {
    isDone = !hasWriter(measured.files) && cutLogs(pass, task, measured, shortened);
    if (isDone && seals && !pass.dryRun) {
      const after = measure(task.places);
      isDone = after.modifiedMs <= task.modifiedMs && seal(after.files);
    }
  } finally {
    if (isDone && seals && !task.sealed) {
      pass.sealed++;
    }
    if (isDone && pass.dryRun) {
      for (const { log, freedBytes } of shortened) {
        pass.shrink(task, freedBytes, log.stat.device);
      }
    } else {
      pass.account(task, () => pass.observe(task));
    }
    if (isDone) {
      task.untidy = false;
    }
    if (shortened.length > 0) {
      reportCut(pass, task, shortened, despiteHold);
    }
  }
}

/** False if the task turns out to have come back. */
function cutLogs(pass: Pass, task: TrackedTask, measured: Measurement, shortened: Shortened[]): boolean {
  let indexes = indexesOf(measured);
  for (const log of measured.files) {
    const own = log.folder ? [] : indexesInto(log.place, indexes);
    if (!mayNeedCut(task, log, own.length > 0)) {
      continue;
    }
    const plan = truncateLog({ log, indexes: own, places: task.places, retain: task.settings }, pass.dryRun);
    if (!plan) {
      return false;
    }
    const keptBytes = Math.ceil(plan.lengthBytes / BLOCK_BYTES) * BLOCK_BYTES;
    if (plan.shortens) {
      shortened.push({ log, freedBytes: Math.max(0, log.stat.allocatedBytes - keptBytes) });
    }
    if (plan.indexes.length > 0) {
      indexes = indexesOf(measured);
    }
  }
  return true;
}

function reportCut(pass: Pass, task: TrackedTask, shortened: Shortened[], despiteHold: string | undefined): void {
  const { retainHead, retainSize } = task.settings;
  const names = shortened.slice(0, MAX_NAMED).map(({ log }) => nameOf(log));
  const more = shortened.length > MAX_NAMED ? ` and ${shortened.length - MAX_NAMED} more` : '';
  const head = retainHead > 0 ? `the first ${formatBytes(retainHead)} (retainHead) and ` : '';
  const each = task.attempts > 1 ? ` of each of ${task.attempts} attempts` : '';
  const kept = `${head}the last ${formatBytes(retainSize)} (retainSize)${each}`;
  pass.report({
    type: 'logs.truncated',
    ...task.label,
    reason: `${names.join(', ')}${more} cut to ${kept}${despiteHold ? `, though held, because ${despiteHold}` : ''}`,
    setting: 'retainSize',
    file: shortened.length === 1 ? names[0] : undefined,
    sizeBytes: shortened.reduce((sum, { log }) => sum + log.stat.lengthBytes, 0),
    limitBytes: retainSize,
    freedBytes: shortened.reduce((sum, { freedBytes }) => sum + freedBytes, 0),
    finishedAt: new Date(task.finishedAtMs).toISOString(),
  });
}
