/** For each layout: how its scheduler names a task, and starts one. */
import fs from 'node:fs';
import { attempt, JOB } from './hadoop.js';
import { type Sandbox, sandbox } from './sandbox.js';

export const APPLICATION = 'application_1700000000000_0001';
export const container = (n: number) => `container_e01_1700000000000_0001_01_${String(n).padStart(6, '0')}`;
export const EXECUTOR = 'org.apache.spark.executor.CoarseGrainedExecutorBackend';

const redirected = (box: Sandbox, folder: string, script: string, env = {}) =>
  box.shell(folder, `exec >>stdout 2>>stderr; ${script}`, { env }).pid;

export const LAYOUTS = {
  plain: {
    root: { pattern: '{job}/{task}', seal: 'always' },
    folder: (n: number) => `job/t${n}`,
    id: (n: number) => `t${n}`,
    start: redirected,
  },
  hadoop: { root: {}, folder: (n: number) => `${JOB}/${attempt(n)}`, id: attempt, start: redirected },
  yarn: {
    root: { localDirs: ['local'] },
    folder: (n: number) => `${APPLICATION}/${container(n)}`,
    id: container,
    start: redirected,
  },
  spark: {
    root: {},
    folder: (n: number) => `app-20260101000000-0001/${n}`,
    id: (n: number) => `app-20260101000000-0001/${n}`,
    start(box: Sandbox, folder: string, script: string, env = {}) {
      const [app, id] = folder.split('/');
      return box.shell(
        folder,
        `exec >>stdout 2>>stderr; exec bash -c '${script.replace('exec sleep', 'sleep')}; exit' ${EXECUTOR} --app-id ${app} --executor-id ${id}`,
        { env },
      ).pid;
    },
  },
};

/** The layouts whose tasks are files. */
export const FILE_LAYOUTS = {
  files: { root: { pattern: '{job}-{task}.log' }, log: (n: number) => `etl-t${n}.log`, id: (n: number) => `t${n}` },
  slurm: { root: { cleanup: true }, log: (n: number) => `slurm-${n}.out`, id: String },
  airflow: {
    root: {},
    log: (n: number) => `dag_id=etl/run_id=manual__2025-01-01/task_id=t${n}/attempt=1.log`,
    id: (n: number) => `t${n}`,
  },
};

export function sandboxFor(layout: keyof typeof LAYOUTS, settings: object = {}): Sandbox {
  const box = sandbox({ layout, root: LAYOUTS[layout].root, ...settings });
  fs.mkdirSync(`${box.dir}/local`);
  return box;
}
