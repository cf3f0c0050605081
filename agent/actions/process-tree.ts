/** Which processes a kill may signal. Nothing here signals. */
import path from 'node:path';
import { isOpenLog } from '../layouts/proof.js';
import { isLog } from '../layouts/task-files.js';
import { closesOnExec, commandLine, descriptorsOf, isForWriting, linkOf, openFiles } from '../linux/proc.js';
import type { Claim } from '../model/layout.js';
import type { Process, Processes } from '../model/process.js';
import type { TaskFile } from '../model/task.js';
import { matchesGlob } from '../text/glob.js';

const SHELL = /^(sh|ash|dash|bash|[mp]?d?ksh\d*|zsh|busybox)( \(deleted\))?$/;
/** Where a shell parks its own stdout during a builtin's redirection. */
const FIRST_PARKED_FD = 10;
const RELAY_LOOKS = 12;

export interface Surroundings {
  processes: Processes;
  /** Globs for command lines. */
  protect: string[];
  isOfAnotherTask(process: Process): boolean;
}

/**
 * The proven processes, their descendants, and the members of sessions and groups that they lead, less those that
 * are never signalled. `earlier` are the members that a kill has found so far, ended or not: their orphans count.
 */
export function treeOf(claims: Claim[], files: TaskFile[], around: Surroundings, earlier: Process[] = []): Process[] {
  const { processes } = around;
  const logs = files.filter(isLog);
  const followers = followersByPid(processes);
  const access = (process: Process): boolean[] =>
    openFiles(process.pid)
      .filter((open) => logs.some((log) => isOpenLog(open, log)))
      .map(isForWriting);

  const writers = claims
    .filter((claim) => claim.proven && !claim.byPidFile && !isRelaying(claim.process, files))
    .map((claim) => claim.process);
  const writerPids = new Set(writers.map(({ pid }) => pid));
  const writes = (member: Process): boolean => writerPids.has(member.pid) || access(member).includes(true);
  const named = claims.filter((claim) => claim.byPidFile).map((claim) => claim.process);
  const seeds = [...writers, ...named.filter((one) => reach([one], followers, processes).some(writes)), ...earlier];

  const spared = new Set([1, ...ancestry(process.pid, processes)]);
  for (const member of reach(seeds, followers, processes)) {
    if (around.isOfAnotherTask(member)) {
      for (const pid of ancestry(member.pid, processes)) {
        spared.add(pid);
      }
    }
    const modes = writerPids.has(member.pid) ? [] : access(member);
    const isReader = modes.length > 0 && !modes.includes(true) && !named.some(({ pid }) => pid === member.pid);
    if (isReader || isProtected(member, around.protect)) {
      spared.add(member.pid);
    }
  }
  return reach(seeds, followers, processes, spared);
}

/** For each pid: its children, and the members of the session and the group that it leads. */
function followersByPid(processes: Processes): Map<number, number[]> {
  const followers = new Map<number, number[]>();
  const add = (leader: number, pid: number): void => {
    if (leader !== pid && followers.get(leader)?.push(pid) === undefined) {
      followers.set(leader, [pid]);
    }
  };
  for (const { pid, parent, group, session } of processes.all()) {
    add(parent, pid);
    if (group !== parent) {
      add(group, pid);
    }
    if (session !== parent && session !== group) {
      add(session, pid);
    }
  }
  return followers;
}

/** The table only says where to look: each process is read again, and must still be tied to the one before it. */
function reach(
  seeds: Process[],
  followers: Map<number, number[]>,
  processes: Processes,
  spared = new Set<number>(),
): Process[] {
  const members = new Map<number, Process>();
  const leaders = new Set<number>();
  for (const { pid, startTicks } of seeds) {
    if (spared.has(pid) || leaders.has(pid)) {
      continue;
    }
    const now = processes.reread(pid);
    if (now && now.startTicks !== startTicks) {
      continue;
    }
    if (now) {
      members.set(pid, now);
    }
    leaders.add(pid);
  }
  for (const leader of leaders) {
    for (const pid of followers.get(leader) ?? []) {
      const now = spared.has(pid) || leaders.has(pid) ? undefined : processes.reread(pid);
      if (!now || ![now.parent, now.group, now.session].includes(leader)) {
        continue;
      }
      members.set(pid, now);
      leaders.add(pid);
    }
  }
  return [...members.values()];
}

/** A process and its ancestors. */
function ancestry(pid: number, processes: Processes): Set<number> {
  const pids = new Set([pid]);
  for (const one of pids) {
    const parent = processes.reread(one)?.parent ?? 0;
    if (parent > 1) {
      pids.add(parent);
    }
  }
  return pids;
}

function isProtected({ pid }: Process, protect: string[]): boolean {
  const command = protect.length > 0 ? commandLine(pid).join(' ') : '';
  return protect.some((glob) => matchesGlob(glob, command));
}

/**
 * For the length of an `echo >&5` or `echo >>log`, a shell that only copies its child's output has the log as its own
 * stdout. It shows itself by holding the log elsewhere with its real stdout parked, or by letting go between looks.
 */
function isRelaying({ pid, outputs }: Process, files: TaskFile[]): boolean {
  if (!outputs.some((open) => files.some((file) => isOpenLog(open, file)))) {
    return false;
  }
  if (!SHELL.test(path.basename(linkOf(pid, 'exe') ?? ''))) {
    return false;
  }
  const isOurs = (fd: number): boolean =>
    openFiles(pid, [fd]).some((open) => files.some((file) => isOpenLog(open, file)));
  const isScript = (fd: number): boolean => openFiles(pid, [fd]).some((open) => !isForWriting(open));
  for (let look = 0; look < RELAY_LOOKS; look++) {
    const others = descriptorsOf(pid).filter((fd) => fd > 2);
    const hasParked = (): boolean =>
      others.some((fd) => fd >= FIRST_PARKED_FD && closesOnExec(pid, fd) && !isOurs(fd) && !isScript(fd));
    if ((others.some(isOurs) && hasParked()) || !(isOurs(1) || isOurs(2))) {
      return true;
    }
  }
  return false;
}
