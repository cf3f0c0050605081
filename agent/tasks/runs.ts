/** Tells one run of a task from the next. What a run asked for, and what it was told, end with it. */
import { bytesWrittenByAll } from '../linux/proc.js';
import type { Claim } from '../model/layout.js';
import type { Place } from '../model/measurement.js';
import { orderOf } from '../model/process.js';
import type { Run, TaskRecord, Told } from '../model/record.js';
import type { JobFacts, LimitedBytes } from '../model/task.js';

/** It begins when a task that had ended runs again, or when all of a running task's processes are new. */
export function isNewRun(record: TaskRecord | undefined, claims: readonly Claim[]): boolean {
  return !record?.run || hasOutlived(record.run.newest, claims);
}

export function continueRun(record: TaskRecord | undefined, claims: readonly Claim[], now: LimitedBytes): Run {
  const earlier = isNewRun(record, claims) ? { newest: 0, inherited: record?.left } : record?.run;
  const newest = claims.reduce((most, { process }) => Math.max(most, orderOf(process)), earlier?.newest ?? 0);
  // What has been cut or trimmed since is no longer anyone's.
  const inherited = earlier?.inherited && {
    fileLimit: Math.min(earlier.inherited.fileLimit, now.fileLimit),
    allFilesLimit: Math.min(earlier.inherited.allFilesLimit, now.allFilesLimit),
  };
  return { newest, inherited };
}

/** Other jobs, also on other nodes, may append to a job's file at any time. So its size says little of the job. */
export function mayShareItsLogs(places: readonly Place[], claims: readonly Claim[]): boolean {
  return places[0]?.layout.jobs !== undefined && claims[0]?.proof === 'scheduler';
}

/** What the logs hold that these processes cannot have written, and at least what is `known` not to be theirs. */
export function writtenByOthers(claims: readonly Claim[], now: LimitedBytes, known?: LimitedBytes): LimitedBytes {
  const ownBytes = bytesWrittenByAll(claims.map(({ process }) => process));
  return {
    fileLimit: Math.max(known?.fileLimit ?? 0, now.fileLimit - ownBytes),
    allFilesLimit: Math.max(known?.allFilesLimit ?? 0, now.allFilesLimit - ownBytes),
  };
}

export function toldToThisRun(told: Told | undefined, claims: readonly Claim[]): Told | undefined {
  return told && !hasOutlived(told.newest, claims) ? told : undefined;
}

/** A writer that cannot be found cannot ask either. It gets the node's limits, and what was to be kept stays so. */
export function factsForNewRun(facts: JobFacts | undefined, claims: readonly Claim[]): JobFacts | undefined {
  if (!facts?.requests && !facts?.unreadable) {
    return facts;
  }
  const kept = facts.requests?.filter(({ setting }) => claims.length === 0 && setting === 'retainSize');
  return { ...facts, requests: kept?.length ? kept : undefined, unreadable: undefined };
}

function hasOutlived(newest: number, claims: readonly Claim[]): boolean {
  return newest > 0 && claims.length > 0 && claims.every(({ process }) => orderOf(process) > newest);
}
