/** Builds what an operator would download. */
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';

export const PROJECT = path.resolve(import.meta.dirname, '../..');
export const RELEASE_0_1_0 = 'b1ab7f3';

/** Without npm's own variables, which would point an install back at the checkout. */
export const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_(?!config_registry)/.test(name)),
);

export function run(cwd: string, program: string, ...args: string[]): string {
  return execFileSync(program, args, { cwd, env, encoding: 'utf8', stdio: 'pipe', maxBuffer: 2 ** 26 }).trim();
}

export function buildPackages(out: string, revision = 1) {
  const args = ['scripts/package/main.mjs', '--out', out, '--revision', String(revision)];
  const [rpm, deb] = run(PROJECT, process.execPath, ...args).split('\n');
  return { rpm, deb };
}

/** Leaves in `out` the tarball and the bootstrap script of release 0.1.0, built from this repository's history. */
export function buildRelease010(out: string): void {
  const source = `${out}/source`;
  fs.mkdirSync(source, { recursive: true });
  run(PROJECT, 'git', 'archive', `--output=${source}.tar`, RELEASE_0_1_0);
  run(source, 'tar', '-xf', `${source}.tar`);
  run(source, process.execPath, 'scripts/ensure-build.mjs');
  run(source, process.execPath, 'scripts/pack-offline.mjs', out);
  fs.copyFileSync(`${source}/scripts/bootstrap-node.sh`, `${out}/bootstrap-node.sh`);
}
