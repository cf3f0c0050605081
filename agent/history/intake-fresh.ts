/** Takes in jobs that the archive does not have. */
import type { CandidateQueue } from './candidates.js';
import { lookAt, type Original, readIfSame, removeOriginal } from './copy.js';
import { describeJob } from './describe.js';
import type { Candidate } from './examine.js';
import type { IntakeRun } from './intake-run.js';
import type { Entry } from './job.js';
import { byJob, listFiles, unrenamed } from './read.js';
import { type Group, mainPath } from './sources.js';
import type { Folder } from './storage/folder.js';
import { together } from './together.js';
import { type Move, removeOriginals, transfer } from './transfer.js';
import { UNCLAIMED } from './unclaimed.js';
import type { OpenSubdirectory, Writer } from './writer.js';

interface Arrival {
  candidate: Candidate;
  date: string;
}

/** Jobs that go into one subdirectory at once, and have room there. */
interface Batch {
  open: OpenSubdirectory;
  arrivals: Arrival[];
  files: number;
}

/** The companions that interrupted moves have left, by job. */
interface Unclaimed {
  folder: Folder | undefined;
  jobs: Map<string, Entry[]>;
}

export function planFresh(run: IntakeRun, arrivals: CandidateQueue): void {
  for (const [date, candidate] of arrivals.drain()) {
    const arrival = { candidate, date };
    const { group } = candidate;
    if (run.options.retiredCopyMs?.(group) === undefined) {
      run.options.onPlanned?.(mainPath(group), date);
      countAdded(run, arrival);
    }
  }
}

export async function takeFresh(run: IntakeRun, arrivals: CandidateQueue, writer: Writer): Promise<void> {
  using folder = await writer.done.enter(UNCLAIMED);
  const unclaimed = { folder, jobs: byJob((folder ? await listFiles(folder) : []).map(unrenamed)) };
  const total = arrivals.length;
  let taken = 0;
  const takeBatch = async ({ open, arrivals: batch }: Batch): Promise<void> => {
    await together(batch, (arrival, lane) => takeOne(run, arrival, { open, lane }, unclaimed));
    taken += batch.length;
    await run.pause('Adding', taken, total);
  };

  let batch: Batch | undefined;
  for (const [date, candidate] of arrivals.drain()) {
    const arrival = { candidate, date };
    const { group } = candidate;
    const copiedMs = run.options.retiredCopyMs?.(group);
    if (copiedMs !== undefined && !(await discardRetired(run, group, copiedMs))) {
      continue;
    }
    const waiting = unclaimed.jobs.get(group.key) ?? [];
    const files = group.names.length + waiting.filter(({ original }) => !group.names.includes(original)).length;
    const hasRoom = batch?.open.day.date === date && writer.fits(batch.open, batch.files + files);
    if (batch && (!hasRoom || batch.arrivals.length === run.options.width)) {
      await takeBatch(batch);
      batch = undefined;
    }
    batch ??= { open: await writer.roomFor(date, files), arrivals: [], files: 0 };
    batch.arrivals.push(arrival);
    batch.files += files;
  }
  if (batch) {
    await takeBatch(batch);
  }
}

function takeOne(
  run: IntakeRun,
  arrival: Arrival,
  { open, lane }: { open: OpenSubdirectory; lane: number },
  unclaimed: Unclaimed,
): Promise<void> {
  const { group, entries } = arrival.candidate;
  return run.attempt(group, async (from) => {
    const claimed = unclaimed.jobs.has(group.key) ? await claim(run, group, from, unclaimed) : [];
    const moves = [...claimed, ...run.movesOf(group, from, entries)];
    const originals = await transfer(moves, open.folder, lane);
    const files = moves.map(({ name }) => unrenamed(name));
    const described = claimed.length > 0 ? await describeJob(open.folder, files) : entries;
    open.entries.push(...described);
    open.hasNewEntries = true;
    countAdded(run, arrival);
    await removeOriginals(originals, open.folder);
    await run.options.onTaken?.(group);
  });
}

/** The moves that bring back a job's companions. One that was only copied is dropped, to be copied again. */
async function claim(run: IntakeRun, group: Group, from: Folder, { folder, jobs }: Unclaimed): Promise<Move[]> {
  const moves: Move[] = [];
  if (!folder) {
    return moves;
  }
  for (const { original: name } of jobs.get(group.key) ?? []) {
    if (!group.names.includes(name)) {
      moves.push({ folder, name, keepSource: false });
    } else if (await readIfSame({ folder: from, name }, { folder, name }, run.options.pace)) {
      await folder.remove(name);
    }
  }
  return moves;
}

/** Removes the originals of a job whose copy has been retired. True if they have changed since, and so are new after all. */
async function discardRetired(run: IntakeRun, group: Group, copiedMs: number): Promise<boolean> {
  let isNew = false;
  await run.attempt(group, async (folder) => {
    const originals: Original[] = [];
    for (const name of group.names) {
      originals.push(await lookAt({ folder, name }));
    }
    isNew = originals.some(({ parts }) => [...parts.values()].some(({ mtimeMs }) => mtimeMs > copiedMs));
    if (isNew) {
      return;
    }
    for (const original of originals) {
      await removeOriginal(original);
    }
    await run.options.onTaken?.(group);
  });
  run.options.folders.trim();
  return isNew;
}

function countAdded(run: IntakeRun, { candidate, date }: Arrival): void {
  run.added++;
  if (run.earliestDate === undefined || date < run.earliestDate) {
    run.earliestDate = date;
  }
  if (candidate.unreadable !== undefined) {
    run.options.onUnreadable?.(mainPath(candidate.group), candidate.unreadable);
  }
}
