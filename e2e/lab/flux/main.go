// Command flux drives Flux's own apply engine, as kustomize-controller does.
//
//	flux apply|prune TIMEOUT <objects.yaml
//
// It prints what became of each object, and then waits through kstatus until they are current, or gone.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/fluxcd/cli-utils/pkg/kstatus/polling"
	"github.com/fluxcd/pkg/ssa"
	"github.com/fluxcd/pkg/ssa/utils"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	config := must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	// Near the deadline the client's rate limiter fails a poll, and the last status would then read Unknown.
	config.QPS = -1
	kube := must(client.New(config, client.Options{}))
	owner := ssa.Owner{Field: "kustomize-controller", Group: "kustomize.toolkit.fluxcd.io"}
	manager := ssa.NewResourceManager(kube, polling.NewStatusPoller(kube, kube.RESTMapper(), polling.Options{}), owner)
	objects := must(utils.ReadObjects(os.Stdin))
	wait := ssa.WaitOptions{Interval: 100 * time.Millisecond, Timeout: must(time.ParseDuration(os.Args[2])), FailFast: true}

	if os.Args[1] == "prune" {
		fmt.Println(must(manager.DeleteAll(context.Background(), objects, ssa.DefaultDeleteOptions())))
		must(0, manager.WaitForTermination(objects, wait))
		return
	}
	fmt.Println(must(manager.ApplyAllStaged(context.Background(), objects, ssa.DefaultApplyOptions())))
	must(0, manager.Wait(objects, wait))
}
