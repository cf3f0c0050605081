/** Takes jobs into the archive, each once, whether from `incoming` or from an import. */
import { CandidateQueue, Candidates } from './candidates.js';
import { examine } from './examine.js';
import { isRolling } from './file-names.js';
import { planFresh, takeFresh } from './intake-fresh.js';
import { takeRepeats } from './intake-repeats.js';
import type { IntakeRun } from './intake-run.js';
import { dateOf } from './layout.js';
import { unpackCandidate } from './packed-candidate.js';
import type { Group } from './sources.js';
import type { Folder } from './storage/folder.js';
import { batchesOf, together } from './together.js';
import type { Writer } from './writer.js';

/** Without a writer it is a dry run, which needs no archive either. */
export interface Destination {
  done: Folder | undefined;
  writer: Writer | undefined;
  today: string;
}

interface Round {
  /** By the date to file them under. */
  fresh: CandidateQueue;
  /** By their subdirectory. */
  repeats: CandidateQueue;
  /** Further copies of the fresh jobs, which are repeats once those are in. */
  later: Candidates;
}

/** `files` is how many the groups have in all, for showing progress. */
export async function takeIn(run: IntakeRun, groups: Iterable<Group>, files: number, to: Destination): Promise<void> {
  const { done, writer } = to;
  let candidates = await examineAll(run, groups, files);
  while (candidates.length > 0) {
    // Reopening today's subdirectory sets aside what an interrupted move left there, so it comes first.
    await writer?.current();
    const { fresh, repeats, later } = await sortOut(run, candidates, to);
    if (done) {
      await takeRepeats(run, repeats, { ...to, done });
    }
    if (!writer) {
      planFresh(run, fresh);
      run.present += later.length;
      return;
    }
    await takeFresh(run, fresh, writer);
    await writer.leave();
    candidates = later;
  }
}

async function examineAll(run: IntakeRun, groups: Iterable<Group>, files: number): Promise<Candidates> {
  const candidates = new Candidates();
  let examined = 0;
  for (const batch of batchesOf(groups, run.options.width)) {
    await together(batch, (group) => {
      examined += group.names.length;
      return run.attempt(group, async (from) => candidates.add(await examine(from, group, run.options)));
    });
    await run.pause('Reading', examined, files);
  }
  return candidates;
}

async function sortOut(run: IntakeRun, all: Candidates, { done, today }: Destination): Promise<Round> {
  const { pace, byFinishDate } = run.options;
  const round: Round = {
    fresh: new CandidateQueue(),
    repeats: new CandidateQueue(),
    later: new Candidates(all.earliestMs),
  };
  for (const { candidates, home } of await all.match(done, pace)) {
    const first = candidates.find(({ timeMs }) => timeMs !== undefined);
    for (const candidate of candidates) {
      if (home !== undefined) {
        round.repeats.add(home, candidate);
      } else if (candidate === first) {
        const finishDate = byFinishDate ? dateOf(candidate.timeMs ?? 0) : today;
        const date = finishDate < today ? finishDate : today;
        round.fresh.add(date, candidate);
      } else if (first) {
        round.later.add(unpackCandidate(candidate.json));
      } else {
        const { group } = unpackCandidate(candidate.json);
        const lack = group.names.some(isRolling) ? 'it has no appstatus file' : 'no history file goes with it';
        run.leave(group, 'unrecognised', lack);
      }
    }
    await pace.step();
  }
  return round;
}
