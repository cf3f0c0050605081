/** When a task is to be inspected again though it is within its limits, because who it is may have changed. */
import { linkOf } from '../linux/proc.js';
import type { Task } from '../model/task.js';
import { LEAST_WAIT_MS, MOST_WAIT_MS } from './timing.js';

/** A run's first process may not have set its variables, redirected, or written its pid file yet. */
const YOUNG_RUN_MS = 500;
const FIRST_RETURN_MS = 20;
const TRICKLE_BYTES = 4096;

/** Whether the process that a task was last found with is still there. */
export function hasItsProcess(task: Task | undefined): boolean {
  const pid = firstPidOf(task);
  return pid !== undefined && linkOf(pid, 'exe') !== undefined;
}

export class InspectionPlan {
  private lastMs = -Infinity;
  private isAskedFor = true;
  private nextMs = Infinity;
  private nextAtBytes = 0;
  private runSinceMs = 0;

  ask(): void {
    this.isAskedFor = true;
  }

  isDue(nowMs: number): boolean {
    return this.isAskedFor || nowMs >= this.nextMs;
  }

  isRecent(nowMs: number): boolean {
    return nowMs - this.lastMs <= MOST_WAIT_MS;
  }

  /** Twice the time that is left, since the timetable may halve a wait. */
  waitMs(nowMs: number): number {
    return Math.max(LEAST_WAIT_MS, 2 * (this.nextMs - nowMs));
  }

  /** For a task whose files have changed. `before` is the task at the last look. */
  mayBeAnotherRun(task: Task, before: Task, nowMs: number): boolean {
    if (task.state !== 'running') {
      return task.sizeBytes !== before.sizeBytes || !this.isRecent(nowMs);
    }
    if (task.processes.length > 0) {
      // A rerun that writes as little is met through its processes soon enough.
      return task.sizeBytes - before.sizeBytes >= TRICKLE_BYTES && !hasItsProcess(task);
    }
    return task.sizeBytes >= this.nextAtBytes || !this.isRecent(nowMs);
  }

  noteInspection(task: Task, before: Task | undefined, nowMs: number): void {
    if (!isSameRun(task, before)) {
      this.runSinceMs = nowMs;
    }
    const ageMs = nowMs - this.runSinceMs;
    const isYoung = task.state === 'running' && ageMs < YOUNG_RUN_MS;
    this.isAskedFor = false;
    this.lastMs = nowMs;
    this.nextMs = isYoung ? nowMs + Math.max(FIRST_RETURN_MS, 3 * ageMs) : Infinity;
    this.nextAtBytes = 2 * task.sizeBytes + 1;
  }
}

function isSameRun(task: Task, before: Task | undefined): boolean {
  const isRunningOn = before?.state === 'running' && task.state === 'running';
  return isRunningOn && (firstPidOf(before) === undefined || firstPidOf(before) === firstPidOf(task));
}

function firstPidOf(task: Task | undefined): number | undefined {
  return task?.state === 'running' ? task.processes[0]?.pid : undefined;
}
