/**
 * Takes jobs that the archive has, wholly or in part. An original is removed only when the archive has the same bytes,
 * which is how a move across filesystems resumes, and how a copy's time in `incoming` ends.
 */
import type { CandidateQueue } from './candidates.js';
import { type Original, readIfSame } from './copy.js';
import { describeJob } from './describe.js';
import type { Candidate } from './examine.js';
import { keyOf } from './file-names.js';
import { Conflict, type IntakeRun } from './intake-run.js';
import type { Entry } from './job.js';
import { byJob, INDEX, readSubdirectory } from './read.js';
import { exists, type Folder } from './storage/folder.js';
import { together } from './together.js';
import { removeOriginals, transfer } from './transfer.js';
import type { Writer } from './writer.js';

interface Archive {
  done: Folder;
  writer: Writer | undefined;
  today: string;
}

/** They come a subdirectory at a time, so that each index is read once. */
export async function takeRepeats(run: IntakeRun, repeats: CandidateQueue, archive: Archive): Promise<void> {
  const total = repeats.length;
  let compared = 0;
  let home: Home | undefined;
  for (const { name, batch } of batchesByHome(repeats, run.options.width)) {
    if (home?.name !== name) {
      home = new Home(
        run,
        archive,
        name,
        byJob(await readSubdirectory(archive.done, name, { pace: run.options.pace })),
      );
    }
    await home.take(batch);
    compared += batch.length;
    await run.pause('Comparing', compared, total);
  }
}

/** Two copies of one job are never in one batch: the first may add a file that the second has too. */
function* batchesByHome(repeats: CandidateQueue, width: number): Generator<{ name: string; batch: Candidate[] }> {
  let current = { name: '', batch: [] as Candidate[] };
  for (const [name, candidate] of repeats.drain()) {
    const isSameJob = current.batch.at(-1)?.group.key === candidate.group.key;
    if (name !== current.name || current.batch.length === width || isSameJob) {
      if (current.batch.length > 0) {
        yield current;
      }
      current = { name, batch: [] };
    }
    current.batch.push(candidate);
  }
  if (current.batch.length > 0) {
    yield current;
  }
}

interface Comparison {
  candidate: Candidate;
  same: Original[];
  /** The files that the archive lacks. */
  late: Entry[];
}

/** One subdirectory of the archive, and its jobs. */
class Home {
  constructor(
    private readonly run: IntakeRun,
    private readonly archive: Archive,
    readonly name: string,
    private readonly jobs: Map<string, Entry[]>,
  ) {}

  async take(candidates: Candidate[]): Promise<void> {
    const incomplete: Comparison[] = [];
    await together(candidates, (candidate) =>
      this.run.attempt(candidate.group, async (from) => {
        const comparison = await this.compare(candidate, from);
        if (comparison.late.length > 0) {
          incomplete.push(comparison);
        } else {
          await this.finish(comparison);
        }
      }),
    );
    // One at a time, because each takes room in the open subdirectory.
    for (const comparison of incomplete) {
      await this.run.attempt(comparison.candidate.group, async (from) => {
        await this.addLate(comparison, from);
        await this.finish(comparison);
      });
    }
  }

  private async compare(candidate: Candidate, from: Folder): Promise<Comparison> {
    const archived = this.jobs.get(candidate.group.key) ?? [];
    const comparison: Comparison = { candidate, same: [], late: [] };
    for (const entry of candidate.entries) {
      const twin = archived.find(({ original }) => original === entry.original);
      if (!twin) {
        comparison.late.push(entry);
        continue;
      }
      const copy = { folder: this.archive.done, name: `${this.name}/${twin.stored}` };
      const same = await readIfSame({ folder: from, name: entry.original }, copy, this.run.options.pace);
      if (!same) {
        throw new Conflict(`${this.name} already has ${entry.original}, with other content`);
      }
      comparison.same.push(same);
    }
    return comparison;
  }

  private async addLate({ candidate: { group }, late }: Comparison, from: Folder): Promise<void> {
    const { done, writer, today } = this.archive;
    const isOpen = this.name.startsWith(today) && !(await exists(done, `${this.name}/${INDEX}`));
    if (isOpen && !writer) {
      return;
    }
    const open = isOpen ? await writer?.current() : undefined;
    if (open?.name !== this.name || !writer?.fits(open, late.length)) {
      throw new Conflict(`the job is in ${this.name}, which is closed or full, without ${late[0]?.original ?? ''}`);
    }
    const originals = await transfer(this.run.movesOf(group, from, late), open.folder);
    const isOwn = ({ original }: Entry): boolean => keyOf(original) === group.key;
    const entries = await describeJob(open.folder, [...open.entries.filter(isOwn), ...late]);
    open.entries = [...open.entries.filter((entry) => !isOwn(entry)), ...entries];
    open.hasNewEntries = true;
    this.jobs.set(group.key, entries);
    await removeOriginals(originals, open.folder);
  }

  private async finish({ candidate: { group }, same }: Comparison): Promise<void> {
    const { options } = this.run;
    if (this.archive.writer && !options.keepsOriginals(group)) {
      // The writer that made the copies may have ended before it synced their names.
      using folder = await this.archive.done.enter(this.name);
      if (!folder) {
        throw new Error(`${this.name} is no longer in the archive`);
      }
      await removeOriginals(same, folder);
    }
    this.run.present++;
    if (this.archive.writer) {
      await options.onTaken?.(group);
    }
  }
}
