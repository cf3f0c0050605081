/** Slurm's jobs on this node, known by what a user cannot forge: a cgroup, or descent from root's `slurmstepd`. */
import { basename } from 'node:path';
import { bytesWrittenByAll, cgroupsOf, commandLine, environment, linkOf, uidsOf } from '../../linux/proc.js';
import type { Jobs } from '../../model/layout.js';
import { type OpenFile, orderOf, type Process, type Processes } from '../../model/process.js';
import { outputsAmong } from './outputs.js';

const CGROUP = /\/(?:slurm[^/]*\/uid_\d+|[^/]*slurmstepd\.scope)\/job_(\d+)(?:\/|$)/;
/** Below these, a user may make cgroups of any name. */
const DELEGATED = /\/user(@\d+\.service|\.slice)\//;
const STEP_TITLE = /^slurmstepd: \[(\d+)\.(\w+)/;
const MAX_ANCESTORS = 64;
const MAX_ASKED_MEMBERS = 8;

interface Step {
  readonly job: string;
  readonly isBatch: boolean;
}

/** An entry of the process table is replaced whenever it is read again, which ends what is kept here. */
const cgroupJobs = new WeakMap<Process, string | undefined>();
const steps = new WeakMap<Process, Step | undefined>();

export function isStepDaemon(process: Process): boolean {
  return isRootsProgram(process, 'slurmstepd');
}

/** `isUnderRoot` says which paths are this root's business. */
export function slurmJobs(isUnderRoot: (path: string) => boolean): Jobs {
  const outputsOf = (job: string, processes: Processes): OpenFile[] => {
    const batchFirst = daemonsOfJob(job, processes).sort(
      (a, b) => Number(stepOf(b)?.isBatch) - Number(stepOf(a)?.isBatch),
    );
    const files = outputsAmong(batchFirst, membersOf(job, processes), processes);
    const slurms = slurmsOwnFiles(processes);
    return files.filter(({ path }) => isUnderRoot(path) && !slurms.some((own) => path.startsWith(own)));
  };

  return {
    jobOf,
    nameOf,
    membersOf,
    outputsOf,
    writing(files, processes) {
      const writers = files.flatMap(({ stat }) => processes.writingTo(stat.inode));
      const jobs = new Set([...writers, ...daemonsOf(processes)].flatMap((one) => jobOf(one, processes) ?? []));
      const isOurs = (open: OpenFile): boolean =>
        files.some(({ stat }) => stat.inode === open.inode && stat.device === open.device && stat.links <= 1);
      const sharing = [...jobs].filter((job) => outputsOf(job, processes).some(isOurs));
      const bytes = new Map(sharing.map((job) => [job, bytesWrittenByAll(membersOf(job, processes))]));
      return sharing.sort((a, b) => (bytes.get(b) ?? 0) - (bytes.get(a) ?? 0))[0];
    },
  };
}

function jobOf(process: Process, processes: Processes): string | undefined {
  const byCgroup = cgroupJob(process);
  if (byCgroup !== undefined) {
    return byCgroup;
  }
  let above: Process | undefined = process;
  for (let depth = 0; above && depth < MAX_ANCESTORS; depth++) {
    const step = stepOf(above);
    if (step) {
      return step.job;
    }
    above = processes.get(above.parent);
  }
  // An orphan is still in its step's session.
  const kin = process.session > 1 ? processes.followersOf(process.session) : [];
  const daemon = kin
    .flatMap((pid) => processes.get(pid) ?? [])
    .find((one) => stepOf(one) && one.session === process.session);
  return daemon && stepOf(daemon)?.job;
}

function membersOf(job: string, processes: Processes): Process[] {
  const daemons = daemonsOfJob(job, processes);
  const pids = new Set([...processes.all()].filter((one) => cgroupJob(one) === job).map(({ pid }) => pid));
  if (pids.size === 0) {
    const sessions = daemons.map(({ session }) => session).filter((session) => session > 1);
    const leaders = new Set([...daemons.map(({ pid }) => pid), ...sessions]);
    for (const leader of leaders) {
      for (const pid of processes.followersOf(leader)) {
        leaders.add(pid);
        pids.add(pid);
      }
    }
  }
  return [...pids]
    .flatMap((pid) => processes.reread(pid) ?? [])
    .filter((member) => !isStepDaemon(member) && jobOf(member, processes) === job)
    .sort((a, b) => orderOf(a) - orderOf(b));
}

/** Each `slurmstepd` has the node's own log open, under its name or a rotation's. */
function slurmsOwnFiles(processes: Processes): string[] {
  return [...processes.all()]
    .filter((process) => isRootsProgram(process, 'slurmd'))
    .flatMap(({ pid }) => processes.openFiles(pid).map(({ path }) => path));
}

/** Anyone can give a process a name, even one of root's: through a link to `sudo`. */
function isRootsProgram({ pid, name }: Process, program: string): boolean {
  return name === program && uidsOf(pid)[0] === 0 && basename(linkOf(pid, 'exe') ?? '').startsWith(program);
}

/** To `scontrol`, an array's id means all of its tasks, though one of them has it as its own. */
function nameOf(job: string, members: readonly Process[]): string {
  for (const { pid } of members.slice(0, MAX_ASKED_MEMBERS)) {
    const variables = environment(pid);
    const index = variables.get('SLURM_ARRAY_TASK_ID') ?? '';
    if (variables.get('SLURM_ARRAY_JOB_ID') === job && /^\d{1,10}$/.test(index)) {
      return `${job}_${index}`;
    }
  }
  return job;
}

export function daemonsOfJob(job: string, processes: Processes): Process[] {
  return daemonsOf(processes).filter((daemon) => stepOf(daemon)?.job === job);
}

function daemonsOf(processes: Processes): Process[] {
  return [...processes.all()].filter((process) => stepOf(process));
}

function stepOf(process: Process): Step | undefined {
  if (process.name !== 'slurmstepd') {
    return undefined;
  }
  if (!steps.get(process)) {
    const [, job, step] = (isStepDaemon(process) && STEP_TITLE.exec(commandLine(process.pid).join(' '))) || [];
    steps.set(process, job === undefined ? undefined : { job, isBatch: step === 'batch' });
  }
  return steps.get(process);
}

function cgroupJob(process: Process): string | undefined {
  if (!cgroupJobs.has(process)) {
    const path = cgroupsOf(process.pid).find((one) => CGROUP.test(one) && !DELEGATED.test(one));
    cgroupJobs.set(process, CGROUP.exec(path ?? '')?.[1]);
  }
  return cgroupJobs.get(process);
}
