/** One Slurm node on loopback, from Debian's `slurmctld slurmd slurm-client munge`. It needs root and cgroup v1. */
import { execFile, execFileSync, spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import { promisify } from 'node:util';
import { onTestFinished } from 'vitest';
import { freePort } from '../support/receiver.js';
import { type Sandbox, until } from '../support/sandbox.js';
import { PATIENCE_MS, start } from './programs.js';

/** Slurm runs jobs only for users who have an account. */
export const NOBODY = 65_534;
const FREEZER = '/sys/fs/cgroup/freezer';
const ENDED = /^(COMPLETED|FAILED|CANCELLED|TIMEOUT|NODE_FAIL)$/;

export type Slurm = Awaited<ReturnType<typeof startSlurm>>;

/** Jobs are submitted from the sandbox's root. `settings` replace those of `slurm.conf`. */
export async function startSlurm(box: Sandbox, settings: Record<string, string> = {}) {
  if (!fs.existsSync('/usr/sbin/slurmd')) {
    throw new Error('Slurm is missing: apt-get install slurmctld slurmd slurm-client munge');
  }
  // Slurm resolves no address, not even a numeric one, in a network namespace whose only IPv4 address is 127.0.0.1.
  if (Object.keys(os.networkInterfaces()).join() === 'lo') {
    execFileSync('ip', ['address', 'replace', '127.0.0.2/8', 'dev', 'lo']);
  }
  // The node's name is in its cgroup's, which so belongs to this test alone.
  const node = `test${randomBytes(4).toString('hex')}`;
  const home = await writeConfiguration(box, node, settings);
  const env = { SLURM_CONF: `${home}/slurm.conf` };
  fs.chmodSync(box.root, 0o1777);
  box.cleanups.push(() => spawnSync('find', [`${FREEZER}/slurm_${node}`, '-depth', '-type', 'd', '-delete']));

  const run = async (program: string, args: string[], uid = 0) => {
    const options = { cwd: box.root, uid, gid: uid, env: { ...env, PATH: '/usr/bin:/bin', TEST_SANDBOX: box.dir } };
    return (await promisify(execFile)(program, args, options)).stdout.trim();
  };
  const poll = async (condition: () => Promise<unknown>) => {
    await until(async () => (await condition()) || new Promise((resolve) => setTimeout(resolve, 200)), PATIENCE_MS / 2);
  };
  const field = (job: string, name: string) => run('squeue', ['-h', '-r', '-t', 'all', '-j', job, '-O', `${name}:500`]);
  const isIdle = async () => (await run('squeue', ['-h'])) === '';

  const files = ['socket', 'key-file', 'pid-file', 'seed-file'].map((name) => `--${name}=${home}/munge-${name}`);
  start(box, '/usr/sbin/munged', ['-F', '--force', ...files]);
  await until(() => fs.existsSync(`${home}/munge-socket`));
  start(box, '/usr/sbin/slurmctld', ['-D'], env);
  start(box, '/usr/sbin/slurmd', ['-D', '-N', node], env);
  const nodeState = () => run('sinfo', ['-h', '-o', '%T %E']).catch(() => '');
  await poll(async () => /^(idle|drained) /.test(await nodeState()));
  onTestFinished(async () => {
    await run('scancel', ['--partition=all']);
    await poll(isIdle);
  });

  let scripts = 0;
  return {
    env,
    run,
    poll,
    field,
    isIdle,
    nodeState,
    async submit(script: string, ...options: string[]): Promise<string> {
      const file = `${home}/job-${scripts++}`;
      fs.writeFileSync(file, script.startsWith('#!') ? script : `#!/bin/bash\n${script}\n`);
      return run('sbatch', ['--parsable', ...options, file], NOBODY);
    },
    async endOf(job: string): Promise<string> {
      await poll(async () => ENDED.test(await field(job, 'State')));
      return field(job, 'State');
    },
  };
}

async function writeConfiguration(box: Sandbox, node: string, settings: Record<string, string>): Promise<string> {
  const home = `${box.dir}/slurm`;
  const values = {
    ClusterName: 'test',
    SlurmctldHost: `${os.hostname().split('.')[0]}(127.0.0.1)`,
    SlurmctldPort: await freePort(),
    SlurmdPort: await freePort(),
    SlurmUser: 'root',
    AuthInfo: `socket=${home}/munge-socket`,
    CommunicationParameters: 'NoCtldInAddrAny,NoInAddrAny',
    StateSaveLocation: `${home}/state`,
    SlurmdSpoolDir: `${home}/spool`,
    SlurmctldPidFile: `${home}/slurmctld.pid`,
    SlurmdPidFile: `${home}/slurmd.pid`,
    SlurmdLogFile: `${home}/slurmd.log`,
    ProctrackType: 'proctrack/cgroup',
    TaskPlugin: 'task/none',
    MpiDefault: 'none',
    SelectType: 'select/cons_tres',
    SelectTypeParameters: 'CR_CPU',
    SlurmdParameters: 'config_overrides',
    SchedulerParameters: 'batch_sched_delay=0,sched_interval=1',
    MailProg: '/bin/true',
    ...settings,
    NodeName: `${node} NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=16`,
    PartitionName: `all Nodes=${node} Default=YES State=UP`,
  };
  box.write(`${home}/state`);
  box.write(`${home}/spool`);
  box.write(home, {
    'slurm.conf': Object.entries(values)
      .map(([key, value]) => `${key}=${value}\n`)
      .join(''),
    'cgroup.conf': 'CgroupPlugin=cgroup/v1\nCgroupAutomount=no\n',
  });
  fs.writeFileSync(`${home}/munge-key-file`, randomBytes(1024), { mode: 0o400 });
  return home;
}
