/** Decides whether a job outside the archive is ready to come in. */
import { StillWritten } from './copy.js';
import { describeJob, type History, readClaims, readContent } from './describe.js';
import { isHistory, isRolling, parseFileName } from './file-names.js';
import { claimsInHadoopHistory, type Depth } from './formats/content.js';
import { type Claims, type Entry, isJob } from './job.js';
import { DAY_MS } from './layout.js';
import { unrenamed } from './read.js';
import { listMembers, stageOf } from './rolling.js';
import type { Group } from './sources.js';
import type { Folder } from './storage/folder.js';

/** A history with no final record is taken for abandoned once it has had no writer and no change for this long. */
const ABANDONED_AFTER_MS = 7 * DAY_MS;

export interface Candidate {
  group: Group;
  /** In the order in which to move them. None has facts if the group is only what is left of a job. */
  entries: Entry[];
  /** Why its history's content could not be read. */
  unreadable?: string;
}

export interface ExamineOptions {
  nowMs: number;
  /** For a count of the jobs that are ready: a history whose name shows that it is finished is not read. */
  onlyCounts?: boolean;
}

/** Throws `StillWritten` for a job that may be running. */
export async function examine(folder: Folder, group: Group, { nowMs, onlyCounts }: ExamineOptions): Promise<Candidate> {
  const files = group.names.map(unrenamed);
  for (const name of group.names.filter(isRolling)) {
    const stage = stageOf(await listMembers(folder, name));
    if (stage === 'running') {
      throw new StillWritten('Spark has not marked it finished');
    }
    if (stage === 'unmarked') {
      return { group, entries: files };
    }
  }
  let unreadable: string | undefined;
  const entries = await describeJob(folder, files, async (history, depth, named) => {
    const hasFinalName = history.name.writer === 'spark' || named.status !== undefined;
    if (onlyCounts && hasFinalName) {
      return {};
    }
    // A history with a status in its name was written under another, so it is whole whoever has it open.
    const claims = named.status ? await readClaims(history, depth) : await readIfIdle(history, depth);
    unreadable ??= claims.unreadable;
    return claims;
  });
  const job = entries.find(isJob);
  // Spark's final name says that it has finished, whatever is in the file.
  const mayBeRunning = job?.facts.status === 'UNKNOWN' && parseFileName(job.original)?.writer === 'hadoop';
  if (mayBeRunning && (await changedSince(folder, group.names.filter(isHistory), nowMs - ABANDONED_AFTER_MS))) {
    const fault = unreadable === undefined ? 'has no final record' : `is unreadable (${unreadable})`;
    throw new StillWritten(`its history ${fault}, and changed in the last 7 days`);
  }
  return { group, entries: entries.sort((a, b) => turnOf(a) - turnOf(b)), unreadable };
}

/** The history makes the job visible, so its companions go before it, and any lesser history after it. */
function turnOf(entry: Entry): number {
  if (entry.facts) {
    return 1;
  }
  return isHistory(entry.original) ? 2 : 0;
}

async function readIfIdle(history: History, depth: Depth): Promise<Claims> {
  const { folder, stored, name } = history;
  using file = name.isRolling ? undefined : await folder.open(stored);
  if (file?.hasWriter()) {
    throw new StillWritten();
  }
  return file && name.writer === 'hadoop'
    ? await claimsInHadoopHistory(file, depth)
    : await readContent(history, depth);
}

async function changedSince(folder: Folder, names: string[], sinceMs: number): Promise<boolean> {
  for (const name of names) {
    const status = await folder.status(name);
    if (!status || status.mtimeMs > sinceMs) {
      return true;
    }
  }
  return false;
}
