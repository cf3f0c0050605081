/** One task, as `status`, `sweep`, `explain` and the page all describe it. */
import type { Config } from '../model/config.js';
import type { Task } from '../model/task.js';
import type { TrackedTask } from '../monitor/tracked-task.js';

import { expiresAtMs, guaranteedUntilMs, longestCutLogBytes, shouldSeal } from '../policy/lifetime.js';
import { weightOf } from '../policy/space.js';
import { formatBytes, formatDuration, formatShare } from '../text/format.js';
import type { Survey } from './survey.js';

export interface TaskReport {
  task: string;
  job?: string;
  user: string;
  path: string;
  state: Task['state'];
  attempts: number;
  /** What it takes on disk. */
  usageBytes: number;
  /** Against the nearer of its two limits. */
  sizeBytes: number;
  limitBytes: number;
  sealed: boolean;
  held?: string;
  problem?: string;
  finishedAt?: string;
  guaranteedUntil?: string;
  /** Absent while it runs, while only the scheduler's hold keeps it, and with `retainFor` off. */
  expiresAt?: string;
  growthBytesPerSecond?: number;
  cpuPercent?: number;
  memoryBytes?: number;
}

export function reportTask(task: TrackedTask, { config: { node }, inventory, nowMs }: Survey): TaskReport {
  // When the scheduler's hold will end, nobody knows.
  const heldUntilMs = task.held ? (inventory.holds.controls.current().holds.get(task.path) ?? 0) : 0;
  const expiryMs = Math.max(expiresAtMs(task, node), heldUntilMs);
  const { who, state, attempts, sealed, held, problem } = task;
  const at = (ms: number): string | undefined =>
    (state === 'finished' || state === 'ending') && ms < Infinity ? new Date(ms).toISOString() : undefined;
  return {
    task: who.id,
    job: who.job,
    user: who.user,
    path: task.path,
    state,
    attempts,
    usageBytes: weightOf(task),
    ...nearerLimit(task),
    sealed,
    held,
    problem,
    finishedAt: at(task.finishedAtMs),
    guaranteedUntil: at(guaranteedUntilMs(task, node)),
    expiresAt: held && expiryMs <= nowMs ? undefined : at(expiryMs),
    growthBytesPerSecond: task.live && Math.round(task.live.growthBytesPerS),
  };
}

export function nearerLimit({ settings, attempts, largestLogBytes, sizeBytes }: Task): {
  sizeBytes: number;
  limitBytes: number;
} {
  const one = { sizeBytes: largestLogBytes, limitBytes: settings.fileLimit * attempts };
  const all = { sizeBytes, limitBytes: settings.allFilesLimit * attempts };
  // While neither is near, neighbours are easier to compare by one and the same limit.
  const oneShare = one.limitBytes === Infinity ? -1 : Math.max(one.sizeBytes / one.limitBytes, 0.1);
  return all.sizeBytes / all.limitBytes > oneShare ? all : one;
}

export function describeState({ state, sealed, held }: Pick<TaskReport, 'state' | 'sealed' | 'held'>): string {
  return [state === 'finished' && sealed ? 'sealed' : state, held && 'held'].filter(Boolean).join(', ');
}

/** Why a pass leaves a task as it is. */
export function whyLeft(task: Task, { node, timing }: Config, nowMs: number): string {
  const { state, problem, held } = task;
  const [age, leftMs] = [formatDuration(nowMs - task.finishedAtMs), expiresAtMs(task, node) - nowMs];
  const expiry =
    leftMs === Infinity
      ? 'retainFor is off'
      : leftMs > 0
        ? `it expires in ${formatDuration(leftMs)}`
        : 'it has expired';
  if (state === 'unknown') {
    return `it cannot be judged: ${problem ?? ''}`;
  }
  if (state === 'running') {
    const { sizeBytes, limitBytes } = nearerLimit(task);
    if (limitBytes === Infinity) {
      return 'it is running, and has no limit';
    }
    return `it is running, at ${formatShare(sizeBytes / limitBytes)} of its limit of ${formatBytes(limitBytes)}`;
  }
  if (state === 'ending') {
    return `it was active ${age} ago, and is not finished until it has been still for ${formatDuration(timing.finishedAfter)} (finishedAfter)`;
  }
  if (held) {
    return `it is left whole, because ${held}`;
  }
  if (problem) {
    return `${problem}, so its logs are not cut; ${expiry}`;
  }
  if (task.untidy && (task.largestLogBytes > longestCutLogBytes(task) || (shouldSeal(task) && !task.sealed))) {
    return `it finished ${age} ago, and its logs are yet to be cut or sealed; ${expiry}`;
  }
  const comesBack = task.canComeBack && !task.sealed && task.parts[0]?.layout.root.seal === 'auto';
  const logs =
    task.largestLogBytes === 0 ? 'no file of it is a log with anything in it' : 'its logs are within retainSize';
  return `it finished ${age} ago and ${logs}${comesBack ? '; it could come back, so it is not sealed' : ''}; ${expiry}`;
}
