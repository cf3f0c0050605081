import pidusage from 'pidusage';
import type { TrackedTask } from '../monitor/tracked-task.js';
import type { Survey } from './survey.js';
import type { TaskReport } from './task-report.js';

export type ProcessUsage = Pick<TaskReport, 'cpuPercent' | 'memoryBytes'>;

/** pidusage keeps a descriptor for each process until this long after its last sample. */
const KEEP_MS = 15_000;
const MAX_PIDS = 512;

let queue: Promise<unknown> = Promise.resolve();

/** Of each running task's processes and their descendants. CPU is since the last call, so the first says little. */
export function processUsage(surveyed: Survey, tasks: TrackedTask[]): Promise<Map<TrackedTask, ProcessUsage>> {
  // pidusage mixes up its samples when calls overlap.
  const result = queue.then(() => sample(surveyed, tasks));
  queue = result;
  return result;
}

async function sample({ inventory }: Survey, tasks: TrackedTask[]): Promise<Map<TrackedTask, ProcessUsage>> {
  const owners = new Map(tasks.flatMap((task) => (task.live?.pids ?? []).map((pid) => [pid, task] as const)));
  const byAge =
    owners.size > 0 ? [...inventory.observer.processes.all()].sort((a, b) => a.startTicks - b.startTicks) : [];
  for (const { pid, parent } of byAge) {
    const owner = owners.get(parent);
    if (owner && !owners.has(pid)) {
      owners.set(pid, owner);
    }
  }
  const usage = new Map<TrackedTask, ProcessUsage>();
  const pids = [...owners.keys()].slice(0, MAX_PIDS);
  // It rejects when every process has ended.
  const samples = pids.length > 0 ? await pidusage(pids, { maxage: KEEP_MS }).catch(() => undefined) : undefined;
  for (const [pid, task] of owners) {
    const one = samples?.[pid];
    const { cpuPercent = 0, memoryBytes = 0 } = usage.get(task) ?? {};
    if (one) {
      usage.set(task, { cpuPercent: cpuPercent + Math.round(one.cpu), memoryBytes: memoryBytes + one.memory });
    }
  }
  return usage;
}
