# Written by `kerf plugin --schemas`, from the table in src/vendor/intel/kinds.
DlbDevicePlugin:
  about: "Dynamic Load Balancers"
  fields:
DsaDevicePlugin:
  about: "the work queues of Data Streaming Accelerators"
  fields:
    driver: {"type":"string","description":"offer the work queues of idxd, or whole devices that are under vfio-pci; one of idxd,vfio-pci; idxd if not set"}
    sharedDevNum: {"type":"integer","minimum":1,"description":"how many containers can share one device; 1 if not set"}
    provisioningConfig: {"type":"string","description":"a ConfigMap for the init image to read"}
FpgaDevicePlugin:
  about: "the functions or regions of FPGAs"
  fields:
    mode: {"type":"string","enum":["af","region","regiondevel"],"description":"offer loaded functions, regions, or regions with their engines; af if not set"}
GpuDevicePlugin:
  about: "Intel's graphics cards"
  fields:
    enableMonitoring: {"type":"boolean","description":"also offer one device that has the files of all cards"}
    monitoringMode: {"type":"string","description":"offer that device as monitoring, or as DRIVER_monitoring; with no mode, as both; one of single,split"}
    sharedDevNum: {"type":"integer","minimum":1,"description":"how many containers can share one device; 1 if not set"}
    resourceManager: {"type":"boolean","description":"have kerf's scheduler book millicores and memory on each card"}
    preferredAllocationPolicy: {"type":"string","enum":["balanced","packed","none"],"description":"how containers are spread over shared cards; none if not set"}
    allowIDs: {"type":"string","description":"offer only cards with these PCI device ids, such as 0x56c0,0x56c1"}
    denyIDs: {"type":"string","description":"offer no card with one of these PCI device ids"}
    bypathMode: {"type":"string","description":"which of /dev/dri/by-path a container gets; single is the links of its own cards; one of none,single,all"}
    wsl: {"type":"boolean","description":"offer the cards of Windows' subsystem for Linux, as dxg"}
    wslCards: {"type":"integer","minimum":1,"description":"how many Intel cards it has there, if not one"}
IaaDevicePlugin:
  about: "the work queues of In-Memory Analytics Accelerators"
  fields:
    sharedDevNum: {"type":"integer","minimum":1,"description":"how many containers can share one device; 1 if not set"}
    provisioningConfig: {"type":"string","description":"a ConfigMap for the init image to read"}
NpuDevicePlugin:
  about: "neural processing units"
  fields:
    sharedDevNum: {"type":"integer","minimum":1,"description":"how many containers can share one device; 1 if not set"}
QatDevicePlugin:
  about: "the virtual functions of QuickAssist devices"
  fields:
    dpdkDriver: {"type":"string","enum":["igb_uio","vfio-pci"],"description":"the driver that virtual functions are moved to; vfio-pci if not set"}
    kernelVfDrivers: {"type":"array","items":{"type":"string","enum":["dh895xccvf","c6xxvf","c3xxxvf","d15xxvf","4xxxvf","420xxvf","c4xxxvf","6xxxvf"]},"description":"which generations of device to offer; c6xxvf,4xxxvf if not set"}
    maxNumDevices: {"type":"integer","minimum":1,"description":"the most virtual functions to offer on a node; 32 if not set"}
    preferredAllocationPolicy: {"type":"string","enum":["balanced","packed"],"description":"how a container's functions are spread over cards"}
    provisioningConfig: {"type":"string","description":"a ConfigMap for the init image to read"}
    exactServiceNames: {"type":"boolean","description":"name the services dcc, dc;sym and dc;asym as Intel does from 0.34 on"}
SgxDevicePlugin:
  about: "SGX enclaves and their memory"
  fields:
    enclaveLimit: {"type":"integer","minimum":1,"description":"how many containers can run enclaves; 1 if not set"}
    provisionLimit: {"type":"integer","minimum":1,"description":"how many containers can provision enclaves; 1 if not set"}
    dcapInfraResources: {"type":"boolean","description":"have Intel's image offer qe and registration, which Intel has deprecated"}
