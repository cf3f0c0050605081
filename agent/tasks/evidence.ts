/** Gathers what the disk and /proc say of a task, for `inspect` to judge. */
import { codeOf } from '../linux/sys.js';
import type { Claim, Layout } from '../model/layout.js';
import type { Measurement, Place } from '../model/measurement.js';
import { ANY_BIRTH, type TaskRecord } from '../model/record.js';
import type { Address, TaskId } from '../model/task.js';
import { isSealed } from '../policy/lifetime.js';
import type { Context } from './context.js';
import { hasWriter } from './open.js';
import { claimsOn } from './proof.js';
import { type Hints, type Measured, measureTask } from './task-files.js';
import { findWatchedLogs, isWatched } from './unseen.js';

/** A sealed task this old is not asked about writers when it is only counted. Every action asks again. */
const TRUST_SEAL_AFTER_MS = 600_000;

export interface Question extends Pick<Hints, 'capped' | 'descriptors'> {
  readonly address: Address;
  readonly record?: TaskRecord;
  /** Something is to be done on the answer, or a process has been seen in the task: nothing is taken on trust. */
  readonly thorough?: boolean;
  /** Its files keep growing, though nobody is ever caught with one open. */
  readonly isGrowing?: boolean;
}

export interface Evidence extends Measured {
  readonly layout: Layout;
  readonly id: TaskId;
  readonly places: readonly Place[];
  readonly claims: readonly Claim[];
  /** Undefined if the one that was given is of an earlier task. */
  readonly record: TaskRecord | undefined;
  readonly isRunning: boolean;
  /** It counts as running only because its files grow. */
  readonly isOnlyGrowing: boolean;
}

/** Undefined if nothing of the task is there. */
export function gather(context: Context, question: Question): Evidence | undefined {
  const { address, capped } = question;
  const { processes } = context;
  const places = context.placesOf(address);
  const [home] = places as [Place];
  const { layout } = home;
  const hints = { capped, logs: question.record?.logs, descriptors: descriptorsOf(question) };
  let found = measureTask(places, isWatched(home) ? { open: findWatchedLogs(home, processes) } : hints);
  if (found.measured.parts.length === 0) {
    return undefined;
  }
  const record = isAbout(question.record, found.measured) ? question.record : undefined;
  if (hints.logs && !record) {
    hints.logs = undefined;
    found = measureTask(places, hints);
  }

  let isWritten: boolean | undefined;
  const askAboutWriters = (): boolean => {
    isWritten ??= hasWriterAsFarAsKnown(context, found.measured, record);
    return isWritten;
  };
  const isOver = !question.thorough && !record?.run && isPlainlyOver(found, context.clock.wallMs());
  let claims = isOver ? [] : claimsOn(found.measured, processes, askAboutWriters);
  const job = claims[0] && !isWatched(home) ? layout.jobs?.jobOf(claims[0].process, processes) : undefined;
  if (job !== undefined) {
    found = measureTask(places, { capped, logs: hints.logs, open: layout.jobs?.outputsOf(job, processes) });
    claims = claimsOn(found.measured, processes, askAboutWriters);
  }
  const { measured, descriptors } = found;
  const isSeenRunning = claims.length > 0 || (!isOver && askAboutWriters());
  const isOnlyGrowing = !isSeenRunning && question.isGrowing === true;
  const { root, parent, name } = address;
  const id = { root, parent, name, members: membersOf(address, measured), born: bornOf(layout, measured, record) };
  const isRunning = isSeenRunning || isOnlyGrowing;
  return { layout, id, places, measured, descriptors, claims, record, isRunning, isOnlyGrowing };
}

function descriptorsOf({ record, descriptors }: Question): readonly string[] | undefined {
  return record?.descriptors ? [...record.descriptors, ...(descriptors ?? [])] : descriptors;
}

function isPlainlyOver({ measured, descriptors }: Measured, nowMs: number): boolean {
  return nowMs - measured.modifiedMs > TRUST_SEAL_AFTER_MS && descriptors.length === 0 && isSealed(measured.files);
}

/** Only a file's owner and root may ask the kernel. A report by anyone else goes by the agent's last word. */
function hasWriterAsFarAsKnown(context: Context, { files }: Measurement, record: TaskRecord | undefined): boolean {
  try {
    return hasWriter(files);
  } catch (error) {
    if (context.setup.mode === 'report' && codeOf(error) === 'EACCES') {
      return record?.run !== undefined;
    }
    throw error;
  }
}

function membersOf({ name, members }: Address, { parts, files }: Measurement): readonly string[] | undefined {
  const isFiles = parts[0]?.layout.shape === 'files';
  if (!members || (isFiles && members.length === 1 && files[0]?.name === members[0])) {
    return members;
  }
  const present = new Set((isFiles ? files : parts).map((one) => one.name));
  const remaining = members.filter((member) => present.has(member) && (isFiles || member !== name));
  return isFiles || remaining.length > 0 ? remaining : undefined;
}

function isAbout(record: TaskRecord | undefined, { parts, home }: Measurement): boolean {
  const layout = parts[0]?.layout;
  // The directory may have been removed under a writer, and so be unable to say.
  const cannotTell = !home || layout?.peers !== undefined || layout?.shape === 'files';
  return cannotTell || record?.birthMs === ANY_BIRTH || record?.birthMs === home.birthMs;
}

/** A cut or a rotation gives a log another inode, so a task that is only files keeps the time at which it was first seen. */
function bornOf(layout: Layout, { home }: Measurement, record: TaskRecord | undefined): number {
  if (layout.peers || !layout.root.cleanup) {
    return 0;
  }
  return (layout.shape === 'files' || !home ? record?.birthMs : undefined) ?? home?.birthMs ?? 0;
}
