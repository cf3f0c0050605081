/** What an inspection has learned that the disk cannot tell again. */
import { isDeepStrictEqual } from 'node:util';
import type { TaskRecord } from '../model/record.js';
import { type JobFacts, type LimitedBytes, pathOf, type Task } from '../model/task.js';
import { leftForNextRun, limitedBytes } from '../policy/limits.js';
import type { Evidence } from './evidence.js';
import { withEvidence } from './logs.js';
import { continueRun, mayShareItsLogs, toldToThisRun, writtenByOthers } from './runs.js';
import { isWatched } from './unseen.js';

export interface Learned {
  readonly task: Task;
  readonly facts: JobFacts | undefined;
  /** The files that have just shown themselves to be logs. */
  readonly shown: readonly string[];
  /** The count of its files was cut short, and so says nothing of what has been left for another run. */
  readonly isPartial: boolean;
  readonly seenMs: number | undefined;
}

/** The very record of `evidence`, unless something has changed. */
export function recordAfter(evidence: Evidence, learned: Learned): TaskRecord | undefined {
  const { id, record, claims, descriptors, isRunning } = evidence;
  const { task, isPartial, seenMs } = learned;
  // What the files of a sealed task say, they will say again.
  const facts = task.sealed && !record?.facts ? undefined : learned.facts;
  const lastLeft = isPartial ? record?.left : leftForNextRun(task);
  const left = task.canComeBack && !task.watchOnly ? lastLeft : undefined;
  if (!record && seenMs === undefined && !facts && !left && descriptors.length === 0) {
    return undefined;
  }
  const fields: Omit<TaskRecord, 'path' | 'birthMs'> = {
    isFiles: task.isFiles || undefined,
    seenMs,
    emptiedMs: isRunning ? undefined : record?.emptiedMs,
    facts,
    logs: withEvidence(record?.logs, learned.shown),
    descriptors: descriptors.length > 0 ? descriptors : undefined,
    left,
    run: isRunning ? runOf(evidence, limitedBytes(task), isPartial) : undefined,
    told: task.state === 'finished' ? undefined : toldToThisRun(record?.told, claims),
  };
  const known = Object.entries<unknown>(fields).filter(([, value]) => value !== undefined);
  const next = { path: pathOf(id), birthMs: id.born, ...Object.fromEntries(known) };
  return record && seenMs === record.seenMs && isDeepStrictEqual(next, record) ? record : next;
}

function runOf({ record, claims, places }: Evidence, now: LimitedBytes, isPartial: boolean): TaskRecord['run'] {
  const run = continueRun(record, claims, isPartial ? { ...now, allFilesLimit: Infinity } : now);
  // Before its first write, a descriptor for appending is at position 0.
  const isFirstSight = places.some(isWatched) && !run.inherited && now.allFilesLimit > 0;
  const hasOthersBytes = isFirstSight || mayShareItsLogs(places, claims);
  return hasOthersBytes ? { ...run, inherited: writtenByOthers(claims, now, run.inherited) } : run;
}
