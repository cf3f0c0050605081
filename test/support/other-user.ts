import { execFileSync, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { CLI, type Sandbox } from './sandbox.js';

export const [ALICE, BOB] = [61_001, 61_002];

export function giveTo(uid: number, directory: string): void {
  execFileSync('chown', ['-hR', `${uid}:${uid}`, directory]);
}

/** Options for `cli` that run it as another user, from a copy: the checkout and Node may be in root's home. */
export function cliAs(box: Sandbox, uid: number) {
  const [project, copy] = [path.resolve(CLI, '../../..'), `${box.dir}/copy`];
  if (!fs.existsSync(copy)) {
    const { packages } = JSON.parse(fs.readFileSync(`${project}/package-lock.json`, 'utf8'));
    const needed = Object.keys(packages).filter(
      (name) => name && !packages[name].dev && fs.existsSync(`${project}/${name}`),
    );
    fs.mkdirSync(copy);
    execFileSync('cp', ['-r', '--parents', 'dist', 'package.json', ...needed, copy], { cwd: project });
    // A Node that is linked to libraries beside it runs only where it is.
    const canRun = spawnSync(process.execPath, ['--version'], { uid, gid: uid, cwd: '/' }).status === 0;
    (canRun ? fs.symlinkSync : fs.copyFileSync)(process.execPath, `${copy}/node`);
    execFileSync('chmod', ['-R', 'a+rX', copy]);
  }
  return { uid, gid: uid, node: `${copy}/node`, cli: `${copy}/dist/cli/main.js` };
}
