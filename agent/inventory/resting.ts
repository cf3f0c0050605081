/** A finished task that needs nothing done, in a third of the memory. There may be a million. */
import type { TaskSettings } from '../model/config.js';
import type { EndedTask, Identity, Task } from '../model/task.js';

/** What such a task has in common with many others. */
export interface Profile {
  /** Its `id` is that of whichever task came first. */
  readonly who: Identity;
  readonly settings: TaskSettings;
  readonly device: number;
  readonly largestLog: string | undefined;
  readonly sealed: boolean;
  readonly canComeBack: boolean;
}

export interface Resting {
  /** It is replaced only by an equal one. */
  profile: Profile;
  /** Undefined where it is the task's name. */
  readonly whoId: string | undefined;
  /** Where it is only one file: that file's name, or empty if that is the task's name. */
  readonly file: string | undefined;
  readonly born: number;
  readonly finishedAtMs: number;
  readonly bytes: number;
  readonly inodes: number;
  readonly sizeBytes: number;
  readonly largestLogBytes: number;
}

const MAX_PROFILES = 5000;
const SHARED_OF_WHO = ['user', 'job', 'kind', 'jobName', 'runsOnce', 'requests', 'unreadable'] as const;

export function isAtRest(task: Task): task is EndedTask {
  const hasWork = task.needsCut || task.needsSeal || task.interrupted;
  return task.state === 'finished' && !hasWork && !task.held && !task.problem && !task.hasReader;
}

/** Makes tasks that are alike share one profile, as far as it remembers. */
export class Profiles {
  private readonly known = new Map<string, Profile>();
  private last: { given: Profile; shared: Profile } | undefined;

  share(profile: Profile): Profile {
    if (this.last && (profile === this.last.given || isAlike(profile, this.last.given))) {
      return this.last.shared;
    }
    const key = JSON.stringify({ ...profile, who: { ...profile.who, id: '' } });
    if (this.known.size > MAX_PROFILES) {
      this.known.clear();
    }
    const shared = this.known.get(key) ?? profile;
    this.known.set(key, shared);
    this.last = { given: profile, shared };
    return shared;
  }
}

/** Undefined for a task that is not at rest, or that has more to it than fits. */
export function pack(task: Task, profiles: Profiles): Resting | undefined {
  const { id, usage } = task;
  const [onDisk] = usage;
  const isPlain = (id.members?.length ?? 0) === Number(task.isFiles) && task.bulkBytes === 0 && !task.hasHoles;
  if (!isAtRest(task) || !onDisk || usage.length > 1 || !isPlain) {
    return undefined;
  }
  const whoId = task.who.id;
  const file = id.members?.[0];
  return {
    profile: profiles.share({
      who: task.who,
      settings: task.settings,
      device: onDisk.device,
      largestLog: file === undefined ? task.largestLog : undefined,
      sealed: task.sealed,
      canComeBack: task.canComeBack,
    }),
    whoId: whoId === id.name ? undefined : whoId,
    file: file === id.name ? '' : file,
    born: id.born,
    finishedAtMs: task.finishedAtMs,
    bytes: onDisk.bytes,
    inodes: onDisk.inodes,
    sizeBytes: task.sizeBytes,
    largestLogBytes: task.largestLogBytes,
  };
}

export function membersOf(name: string, { file }: Resting): string[] | undefined {
  return file === undefined ? undefined : [file || name];
}

export function unpack(root: string, parent: string, name: string, resting: Resting): EndedTask {
  const { profile, bytes, inodes } = resting;
  const members = membersOf(name, resting);
  return {
    state: 'finished',
    id: { root, parent, name, members, born: resting.born },
    who: { ...profile.who, id: resting.whoId ?? name },
    settings: profile.settings,
    attempts: 1,
    isFiles: members !== undefined,
    sealed: profile.sealed,
    canComeBack: profile.canComeBack,
    watchOnly: false,
    held: undefined,
    problem: undefined,
    needsCut: false,
    needsSeal: false,
    interrupted: false,
    finishedAtMs: resting.finishedAtMs,
    usage: [{ device: profile.device, bytes, inodes, surplusBytes: 0, rotationBytes: 0 }],
    sizeBytes: resting.sizeBytes,
    largestLogBytes: resting.largestLogBytes,
    largestLog: members?.[0] ?? profile.largestLog,
    largestOther: undefined,
    bulkBytes: 0,
    hasHoles: false,
  };
}

/** Neighbours in a listing mostly are, and comparing is quicker than making a key. */
function isAlike(a: Profile, b: Profile): boolean {
  const isSameWho = SHARED_OF_WHO.every((key) => a.who[key] === b.who[key]);
  return (
    isSameWho &&
    a.settings === b.settings &&
    a.device === b.device &&
    a.largestLog === b.largestLog &&
    a.sealed === b.sealed &&
    a.canComeBack === b.canComeBack
  );
}
